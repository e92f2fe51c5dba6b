"""Stands in for SGLang's CPU kernels, which are not on PyPI. SGLang imports them, but on a CPU
without AMX it computes with plain PyTorch."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*_arguments, **_keywords):
        raise NotImplementedError(f"SGLang called its kernel {name}")

    return refuse
