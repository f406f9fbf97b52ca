"""A service's traffic in words, for the result, the command and the page."""

from collections.abc import Callable, Iterator

from calc.results.notes import Note, remark, warning
from calc.results.records import Verdict
from calc.scenario import MAX_LENGTH, Scenario
from calc.serving import llama_cpp
from calc.serving.context import least_context
from calc.serving.deployment import Deployment
from calc.serving.engines import is_measured, length_limit
from calc.serving.result import Estimate, InferenceResult, Traffic
from calc.serving.scheduler import OVERLOAD_SECONDS, ROUNDS, Point
from calc.serving.traffic import Service
from calc.serving.wording import format_range, format_rate
from calc.units import format_seconds, format_usd

_FRONT_END_RATE = 200  # assumed: from about here, one Python process is busy with requests alone
_MATCHED = 0.03  # how near we must come to a measured point


def first_title(scenario: Scenario) -> str:
    return "First token" if scenario.output_tokens else "Answer"


def load_text(scenario: Scenario, replicas: int) -> str:
    if rate := scenario.requests_per_second:
        return f"{rate:,g} request{'s' * (rate != 1)} a second"
    clients = scenario.batch * replicas
    return f"{clients:,} client{'s' * (clients > 1)}"


def shortfall(service: Service, point: Point) -> str:
    """Empty where the load and the targets are met."""
    scenario, missed = service.scenario, service.misses(point)
    if "requests_per_second" in missed:
        most = format_rate(rate := point.requests_per_second * service.replicas)
        most = f"{rate:,.4g}" if rate > 0.9 * (scenario.requests_per_second or 0) else most  # or the two read alike
        return f"it saturates at {most} requests a second, short of {scenario.requests_per_second:,g}"
    parts = []
    if "max_first_token_seconds" in missed:
        times = map(format_seconds, (point.first_token_p95_seconds, scenario.max_first_token_seconds))
        parts.append("95% of {}s come within {}, not {}".format(first_title(scenario).lower(), *times))
    if "min_tokens_per_second" in missed:
        parts.append(
            f"each user gets {1 / point.token_seconds:,.3g} tokens a second, not {scenario.min_tokens_per_second:,g}"
        )
    return " and ".join(parts)


def with_traffic(headline: str, verdict: Verdict, service: Service) -> str:
    """The verdict is on memory, so a headline that says it fits must also say whether it keeps up."""
    scenario, point = service.scenario, service.points[1]
    if missed := shortfall(service, point):
        if verdict == "fits":
            return f"Fits in memory, but is too slow: {missed}."
        return f"{headline} It is also too slow: {missed}."
    if verdict == "oom":
        return headline + " It runs, and the other clients queue." * point.saturated
    targets = " within its targets" * bool(scenario.max_first_token_seconds or scenario.min_tokens_per_second)
    return f"{headline} It serves {load_text(scenario, service.replicas)}{targets}."


def traffic_notes(service: Service) -> Iterator[Note]:
    scenario, (_, point, worst) = service.scenario, service.points
    if point.saturated and scenario.requests_per_second:
        wording = "The queue grows without end. First-token times are for the first {minutes} minutes of this load."
        yield warning("saturated", wording, minutes=OVERLOAD_SECONDS // 60)
    elif point.saturated:
        limit = "The cache holds" if service.cache_is_the_limit else "The scheduler runs"
        wording = "{limit} {slots:,} of these requests at once on a replica, so the other clients queue."
        yield warning("clients_queue", wording, limit=limit, slots=service.slots)
    if not service.misses(point) and (missed := shortfall(service, worst)):
        wording = "At the slow end of our range, {missed}. Leave room, or measure one replica."
        yield warning("little_headroom", wording, missed=missed)
    if not service.deployment.gpu.traits.cuda and not is_measured(scenario):
        wording = "Our steps are fitted on NVIDIA's cards. On the {gpu.name} they may be far slower, so measure one."
        yield warning("unfitted_card", wording, gpu=service.deployment.gpu)
    if point.requests_per_second > _FRONT_END_RATE:
        wording = (
            "At {rate:,.0f} requests a second on a replica, HTTP and tokenising may be the limit. We time the GPU."
        )
        yield warning("front_end", wording, rate=point.requests_per_second)
    if is_measured(scenario):
        yield from _measured_notes(service)
    clients = f"the clients start together and send {ROUNDS} each, as in a benchmark"
    yield remark(
        "traffic",
        "Every request has the mean lengths, and {arrivals}. Longer prompts and bursts wait longer. "
        "A month is 730 hours of every GPU, busy or not.",
        arrivals="they reach each replica at random" if scenario.requests_per_second else clients,
    )
    yield from context_notes(service.deployment)


def context_notes(deployment: Deployment) -> Iterator[Note]:
    scenario, limit = deployment.scenario, length_limit(deployment)
    mean, longest = (scenario.input_tokens or 0) + (scenario.output_tokens or 0), deployment.context
    if scenario.engine == "llama.cpp":
        longest = min(llama_cpp.longest_request(deployment), limit or MAX_LENGTH)
    wording = "The server turns away requests of over {longest:,} tokens, which is {times:.3g} times the mean."
    if deployment.is_encoder and mean == longest:  # no mean was given, or every request is cut to one length
        return
    if longest >= least_context(mean, None):
        yield remark(
            "longest_request", f"{wording} Set context to your longest.", longest=longest, times=longest / mean
        )
    else:
        wording += " In public traces the longest is 4 to 13 times the mean."
        yield warning("short_context", wording, longest=longest, times=longest / mean)


def _measured_notes(service: Service) -> Iterator[Note]:
    scenario, ours = service.scenario, service.point(service.expected, *service.measured_load)
    wording = "To give the measured point, our decoding takes {decode:.2f} times as long, and our prompts {prompt:.2f}."
    yield remark("measured_point", wording, decode=service.scales[0], prompt=service.scales[1])
    pairs = (
        (scenario.measured_token_seconds, ours.token_seconds),
        (scenario.measured_first_token_seconds, ours.first_token_seconds),
    )
    if any(measured and abs(figure / measured - 1) > _MATCHED for measured, figure in pairs):
        yield warning(
            "unmatched_point",
            "No speed of this server gives the measured point: the nearest has {token} for a token and {first} for "
            "the first. Check its load, lengths and units.",
            token=format_seconds(ours.token_seconds),
            first=format_seconds(ours.first_token_seconds),
        )


def user_rate(traffic: Traffic) -> Estimate | None:
    seconds = traffic.token_seconds
    return Estimate(1 / seconds.high, 1 / seconds.expected, 1 / seconds.low) if seconds.low else None


def traffic_title(result: InferenceResult) -> str:
    scenario = result.scenario
    lengths = f"{scenario.input_tokens:,} tokens in" + f" and {scenario.output_tokens:,} out" * bool(
        scenario.output_tokens
    )
    return f"{load_text(scenario, result.replicas)}, with {lengths}"


def traffic_rows(scenario: Scenario, traffic: Traffic) -> list[tuple[str, ...]]:
    first, paid = first_title(scenario), "generated tokens, with prompts" if scenario.output_tokens else "tokens read"
    ranges: list[tuple[str, Estimate | None, Callable[[float], str]]] = [
        (f"{first}, mean", traffic.first_token_seconds, format_seconds),
        (f"{first}, 95th percentile", traffic.first_token_p95_seconds, format_seconds),
    ]
    if each := user_rate(traffic):
        ranges += [
            ("Time for a token", traffic.token_seconds, format_seconds),
            ("Tokens a second, each user", each, format_rate),
            ("Tokens a second, all GPUs", traffic.output_tokens_per_second, format_rate),
        ]
    ranges.append((f"Cost per million {paid}", traffic.usd_per_million_tokens, format_usd))
    rows: list[tuple[str, ...]] = [
        (name, format(value.expected) if value else "unknown", format_range(value, format))
        for name, value, format in ranges
    ]
    return [
        *rows,
        ("Requests a second, served", format_rate(traffic.requests_per_second), ""),
        ("Requests a second, at saturation", format_rate(traffic.max_requests_per_second), ""),
        ("Cost for a month", format_usd(traffic.usd_per_month), ""),
    ]
