"""A model's discussions on the mock Hub."""

import json
from urllib.parse import parse_qs, urlsplit


def add_discussions(hub, repo, titles=(), writer="hf_writer"):
    """Gives the list of discussions, to which a post with the `writer` token is added."""
    posts = [{"title": title} for title in titles]

    def listing(request):
        start = 50 * int(parse_qs(urlsplit(request.path).query)["p"][0])
        page = [{"num": number, "title": post["title"]} for number, post in enumerate(posts, 1)][start : start + 50]
        return 200, {}, json.dumps({"discussions": page, "count": len(posts), "start": start}).encode()

    def create(request):
        if request.headers.get("Authorization") != f"Bearer {writer}":
            return 403, {}, b"{}"
        posts.append(json.loads(request.body))
        return 200, {}, json.dumps({"num": len(posts)}).encode()

    hub.routes["GET", f"/api/models/{repo}/discussions"] = listing
    hub.routes["POST", f"/api/models/{repo}/discussions"] = create
    return posts
