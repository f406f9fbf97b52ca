"""Where a price comes from."""

from calc.hardware.gpus import Gpu


def price_source(gpu: Gpu, usd_per_gpu_hour: float | None) -> str:
    return gpu.price_note if usd_per_gpu_hour == gpu.usd_per_hour else "your price"
