"""Prefills a prompt in one process, moves its KV cache, and decodes in another.

    python examples/prefill_decode.py --model distilbert/distilgpt2 --device cpu

Needs PyTorch and transformers. It fails unless the tokens equal those of a single process.
With --nixl, the cache moves through NIXL's API and its GPUWIRE back end; see docs/nixl.md.
"""

import argparse
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

import gpuwire

BLOCK_TOKENS = 4
POOL_BLOCKS = 256
TIMEOUT_S = 600

# What a peer needs to connect, and for NIXL each block's address, size and device.
Metadata = tuple[bytes, list[tuple[int, int, int]]]


class PagedCache:
    """For each layer, a pool of K blocks and one of V blocks, as a serving stack keeps them."""

    def __init__(self, model: PreTrainedModel) -> None:
        sample = model(torch.zeros((1, 1), dtype=torch.long, device=model.device)).past_key_values
        self.layers = [
            layer.keys.new_zeros((2, POOL_BLOCKS, BLOCK_TOKENS, *layer.keys[0, :, 0].shape))
            for layer in sample.layers
        ]
        self.block_bytes = self.layers[0][0, 0].nbytes

    def store(self, cache: DynamicCache, blocks: list[int]) -> None:
        for pools, layer in zip(self.layers, cache.layers, strict=True):
            tokens = torch.cat([layer.keys, layer.values]).transpose(1, 2)
            for block, part in zip(blocks, tokens.split(BLOCK_TOKENS, 1), strict=True):
                pools[:, block, : part.shape[1]] = part

    def load(self, blocks: list[int], length: int) -> DynamicCache:
        cache = DynamicCache()
        for index, pools in enumerate(self.layers):
            keys, values = pools[:, blocks].flatten(1, 2)[:, :length].transpose(1, 2)
            cache.update(keys[None].contiguous(), values[None].contiguous(), index)
        return cache

    def indices(self, blocks: list[int]) -> NDArray[np.int64]:
        """Those blocks of every pool, numbered through all the layers."""
        return (np.arange(2 * len(self.layers))[:, None] * POOL_BLOCKS + blocks).ravel()


class ByGpuwire:
    def __init__(self, name: str, cache: PagedCache, transport: str) -> None:
        self.cache = cache
        self.engine = gpuwire.TransferEngine(name=name, transport=transport)
        self.registrations = self.engine.register(cache.layers)
        self.metadata: Metadata = (self.engine.descriptor, [])

    def read(self, metadata: Metadata, our_blocks: list[int], their_blocks: list[int]) -> str:
        pools = (0, self.cache.block_bytes, 2 * POOL_BLOCKS)
        with self.engine.connect(metadata[0]) as remote:
            request = remote.read(
                gpuwire.BlockList(self.registrations, *pools),
                gpuwire.BlockList(remote.registrations, *pools),
                self.cache.indices(our_blocks),
                self.cache.indices(their_blocks),
                after=torch.cuda.current_stream() if self.cache.layers[0].is_cuda else None,
                notification="request 1",
            )
            request.wait()
            return request.transport

    def wait_for_reader(self) -> None:
        # The blocks may be reused once the reader has said that it is done, or has been fenced.
        if self.engine.next_notification(timeout=TIMEOUT_S) is None:
            self.engine.fence("decode")


class ByNixl:
    """The calls that vLLM makes."""

    def __init__(self, name: str, cache: PagedCache, transport: str) -> None:
        import nixl

        self.cache = cache
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(backends=[]))
        self.agent.create_backend("GPUWIRE", {"transport": transport})
        self.agent.register_memory(cache.layers)
        self.memory_type = "VRAM" if cache.layers[0].is_cuda else "DRAM"
        self.blocks = [
            (layer.data_ptr() + offset, cache.block_bytes, max(layer.get_device(), 0))
            for layer in cache.layers
            for offset in range(0, layer.nbytes, cache.block_bytes)
        ]
        self.metadata: Metadata = (self.agent.get_agent_metadata(), self.blocks)

    def read(self, metadata: Metadata, our_blocks: list[int], their_blocks: list[int]) -> str:
        agent = self.agent
        peer = agent.add_remote_agent(metadata[0])
        ours, theirs = (
            agent.prep_xfer_dlist(owner, agent.get_xfer_descs(blocks, self.memory_type))
            for owner, blocks in [("NIXL_INIT_AGENT", self.blocks), (peer, metadata[1])]
        )
        if self.memory_type == "VRAM":
            torch.cuda.synchronize()  # NIXL does not follow a CUDA stream.
        local, remote = self.cache.indices(our_blocks), self.cache.indices(their_blocks)
        handle = agent.make_prepped_xfer("READ", ours, local, theirs, remote, b"request 1")
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        if state != "DONE":
            raise RuntimeError(f"the transfer ended as {state}")
        backend = agent.query_xfer_backend(handle)
        agent.release_xfer_handle(handle)
        return f"NIXL's {backend}"

    def wait_for_reader(self) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not self.agent.get_new_notifs() and time.monotonic() < deadline:
            time.sleep(0.01)


def make_mover(name: str, cache: PagedCache, options: argparse.Namespace) -> ByGpuwire | ByNixl:
    return (ByNixl if options.nixl else ByGpuwire)(name, cache, options.transport)


def load_model(options: argparse.Namespace) -> PreTrainedModel:
    torch.set_grad_enabled(False)
    return AutoModelForCausalLM.from_pretrained(options.model).to(options.device).eval()


def choose_blocks(tokens: int, seed: int) -> list[int]:
    count = -(-tokens // BLOCK_TOKENS)
    return [int(block) for block in np.random.default_rng(seed).choice(POOL_BLOCKS, count, False)]


def decode(model: PreTrainedModel, cache: DynamicCache, first: int, count: int) -> list[int]:
    tokens = [first]
    while len(tokens) < count:
        last = torch.tensor([tokens[-1:]], device=model.device)
        tokens.append(int(model(last, past_key_values=cache).logits[0, -1].argmax()))
    return tokens


def prefill(options: argparse.Namespace, prompt: list[int], pipe: Connection) -> None:
    model = load_model(options)
    cache = PagedCache(model)
    mover = make_mover("prefill", cache, options)
    output = model(torch.tensor([prompt], device=model.device))
    blocks = choose_blocks(len(prompt), seed=1)
    cache.store(output.past_key_values, blocks)
    # Taking the token waits for the GPU, so the blocks are complete when the peer hears of them.
    pipe.send((mover.metadata, blocks, int(output.logits[0, -1].argmax())))
    mover.wait_for_reader()
    pipe.recv()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="The fastest way to move data between two computers is")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--transport", default="auto")
    parser.add_argument("--nixl", action="store_true", help="move the cache through NIXL's API")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer.encode(options.prompt)
    model = load_model(options)

    context = multiprocessing.get_context("spawn")
    pipe, their_end = context.Pipe()
    peer = context.Process(target=prefill, args=(options, prompt, their_end), daemon=True)
    peer.start()
    their_end.close()
    cache = PagedCache(model)
    mover = make_mover("decode", cache, options)
    metadata, their_blocks, first = pipe.recv()
    blocks = choose_blocks(len(prompt), seed=2)
    means = mover.read(metadata, blocks, their_blocks)
    print(f"Moved {len(blocks)} blocks of {len(cache.layers)} layers by {means}.")
    pipe.send("done")
    peer.join()

    tokens = decode(model, cache.load(blocks, len(prompt)), first, options.tokens)
    print(options.prompt + tokenizer.decode(tokens))
    alone = model(torch.tensor([prompt], device=model.device))
    expected = decode(model, alone.past_key_values, int(alone.logits[0, -1].argmax()), len(tokens))
    print("The tokens", "equal" if tokens == expected else "DIFFER FROM", "a single process's.")
    return 0 if tokens == expected else 1


if __name__ == "__main__":
    sys.exit(main())
