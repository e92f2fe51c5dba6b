"""Loads NIXL before PyTorch, in each process that has this folder on its PYTHONPATH.

conda-forge's PyTorch makes the symbols of its Protocol Buffers global. NIXL's wheel brings another
version, and crashes if it is loaded after them.
"""

import nixl_cu13  # noqa: F401
