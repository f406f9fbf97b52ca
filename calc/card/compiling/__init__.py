"""Plays `torch.compile`. Dynamo, AOTAutograd and Inductor really run, and plan for CUDA. Their kernels are never built.

| File | Its job | Patched in with |
| --- | --- | --- |
| `fakes.py` | Fake tensors have the card's two names, and the recorder stays on beneath the compiler. | torch |
| `attention.py` | aten's fused attention, which a graph holds in the place of SDPA | torch |
| `frames.py` | Dynamo leaves our code alone, and what it can't compile is played eagerly, as a doubt. | dynamo |
| `inductor.py` | Inductor needs no Triton, no benchmark and no cache. | Inductor |
| `launches.py` | What its wrapper calls: allocations and launches | Inductor |
| `lines.py` | The line of the script that each buffer comes from | Inductor |
| `graphs.py` | CUDA graphs and their pool | Inductor's CUDA graphs |
| `flex.py` | FlexAttention's two kernels | Inductor |
"""
