"""What a result says of its head, its images and its teacher."""

from collections.abc import Iterator

from calc.job.job import Job
from calc.job.tasks import fixed_length
from calc.models.images import image_tokens, sides_of
from calc.profiles.profile import Profile
from calc.record.vocabulary import CONVOLUTION
from calc.results.notes import Note, remark, warning
from calc.scenario import is_set


def task_notes(job: Job, profile: Profile) -> Iterator[Note]:
    run = job.scenario
    if job.graph.task not in ("language", "module"):
        yield remark("head", f"The head is that of task {{task}}. {job.task.note}".strip(), task=job.task.head)
    if fixed_length(run, job.model) and is_set(job.given, "seq_len") and job.given.seq_len != run.seq_len:
        yield remark("own_length", "This model's input has a length of its own, so seq_len has no effect.")
    if CONVOLUTION in profile.kernels:
        wording = "A convolution's workspace is taken to be a copy of its input and output. cuDNN may choose another."
        yield remark("cudnn", wording)
    yield from _on_images(job)


def _on_images(job: Job) -> Iterator[Note]:
    run, inventory = job.scenario, job.model.inventory
    if not job.graph.images or inventory.tower is None:
        if inventory.has_tower and job.graph.task == "language":
            wording = "Only the text path runs: the vision or audio tower counts as frozen weights, with no images."
            if inventory.tower:
                wording += " Set images for it to run."
            yield remark("text_only", wording)
        return
    each = image_tokens(job.model, run.image_size)
    yield remark(
        "images",
        "Each image is {each:,} tokens, so images are {all:,} of the {length:,}. The tower is {state}.",
        each=each,
        all=each * run.images,
        length=run.seq_len,
        state="trained" if run.train_tower else "frozen",
    )
    if inventory.tower.tokens and run.image_size and max(sides_of(run.image_size)) > inventory.tower.side:
        yield warning(
            "resized",
            "This tower takes {side} x {side} pixels, so images are taken to shrink to that. If the processor cuts "
            "them into tiles instead, count each tile as an image.",
            side=inventory.tower.side,
        )
