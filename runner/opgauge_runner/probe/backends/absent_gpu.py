"""Answers for code that asks for a CUDA device, where Triton's interpreter runs its kernels on the CPU.

Reproducers carry this function as source.
"""

# mypy: ignore-errors


def stand_in_for_a_gpu():
    """Every tensor is on the CPU, and says that it is on a small Ampere GPU. torch and Triton are told the truth."""
    import contextlib
    import re
    import sys
    from types import SimpleNamespace

    import torch
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    if torch.cuda.is_available():
        return
    cpu, gpu = torch.device("cpu"), torch.device("cuda", 0)
    # Few multiprocessors, so that a persistent kernel loops at sizes that the interpreter can afford.
    facts = SimpleNamespace(
        name="no GPU", major=8, minor=0, multi_processor_count=8, total_memory=2**34, warp_size=32, gcnArchName="",
        shared_memory_per_block=49152, shared_memory_per_block_optin=166912, shared_memory_per_multiprocessor=167936,
        max_threads_per_multi_processor=2048, regs_per_multiprocessor=65536, L2_cache_size=2**25,
    )  # fmt: skip

    def is_told_the_truth():
        frame = sys._getframe(2)
        while frame.f_back and frame.f_code.co_name == "__torch_function__":
            frame = frame.f_back
        return frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "triton", "opgauge_runner")

    def on_cpu(value):
        return cpu if isinstance(value, (str, torch.device)) and re.fullmatch(r"cuda(:\d+)?", str(value)) else value

    claims = {torch.Tensor.is_cuda: True, torch.Tensor.is_cpu: False, torch.Tensor.device: gpu}
    claims = {getter.__get__: answer for getter, answer in claims.items()}
    moves, pins = (torch.Tensor.to, torch._C._nn._parse_to), (torch.Tensor.cuda, torch.Tensor.pin_memory)

    class OnTheCpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func in claims and not (is_told_the_truth() or args[0].is_meta):
                return claims[func]
            if func in pins:
                return args[0]
            kwargs = {name: each for name, each in (kwargs or {}).items() if name != "pin_memory"}
            if "device" in kwargs:
                kwargs["device"] = cpu if type(kwargs["device"]) is int else on_cpu(kwargs["device"])
            return func(*(map(on_cpu, args) if func in moves else args), **kwargs)

    def answer(owner, name, value):
        own = getattr(owner, name)

        def answered(*args, **kwargs):
            return own(*args, **kwargs) if is_told_the_truth() else value

        setattr(owner, name, answered)

    def nothing(*args, **kwargs):
        return None

    stream = SimpleNamespace(cuda_stream=0, synchronize=nothing, wait_stream=nothing, wait_event=nothing)
    answers = {
        "is_available": True, "is_bf16_supported": True, "device_count": 1, "current_device": 0,
        "get_device_name": facts.name, "get_device_capability": (8, 0), "get_device_properties": facts,
        "mem_get_info": (facts.total_memory,) * 2, "current_stream": stream, "is_current_stream_capturing": False,
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0),
        **dict.fromkeys(("synchronize", "set_device", "empty_cache", "reset_peak_memory_stats")),
        "stream": contextlib.nullcontext(),
    }  # fmt: skip
    for name, value in answers.items():
        answer(torch.cuda, name, value)
    torch.cuda.device.__init__ = torch.cuda.device.__enter__ = torch.cuda.device.__exit__ = nothing

    generator = torch.Generator

    class MakesGenerators(type):
        def __call__(cls, device="cpu"):
            return generator(on_cpu(device))

        def __instancecheck__(cls, value):
            return isinstance(value, generator)

    torch.Generator = MakesGenerators("Generator", (), {})

    limits = {"max_shared_mem": 166912, "multiprocessor_count": 8, "max_num_regs": 65536, "warpSize": 32}
    driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 80, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device=None: 0,
            get_active_torch_device=lambda: gpu,
            get_device_interface=lambda: torch.cuda,
            utils=SimpleNamespace(get_device_properties=lambda device: limits),
        )
    )

    # A mode is off inside the function that it handles, and `backward` is one.
    run_backward = torch.autograd._engine_run_backward

    def backward(*args, **kwargs):
        with OnTheCpu():
            return run_backward(*args, **kwargs)

    torch.autograd._engine_run_backward = backward
    OnTheCpu().__enter__()
