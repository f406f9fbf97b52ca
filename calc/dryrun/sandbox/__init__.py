"""Runs a command so that the kernel keeps its changes from the user's files, and so that it can't outlive us.

`command.Sandboxed` is the way in. It starts a `keeper`, which tries `overlay` and then `landlock`. Either way the
command's changes end up in a private folder, under their absolute paths, and only `downloads` takes anything from it.
Nothing here knows what the command is for.
"""
