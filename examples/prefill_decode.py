"""Prefills a prompt in one process, moves its KV cache, and decodes in another.

    python examples/prefill_decode.py --model distilbert/distilgpt2 --device cpu

Needs PyTorch and transformers. It fails unless the tokens equal those of a single process.
"""

import argparse
import multiprocessing
import sys
from multiprocessing.connection import Connection

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

import gpuwire

BLOCK_TOKENS = 4
POOL_BLOCKS = 256


class PagedCache:
    """For each layer, a pool of K blocks and one of V blocks, as a serving stack keeps them."""

    def __init__(self, model: PreTrainedModel, engine: gpuwire.TransferEngine) -> None:
        sample = model(torch.zeros((1, 1), dtype=torch.long, device=model.device)).past_key_values
        self.layers = [
            layer.keys.new_zeros((2, POOL_BLOCKS, BLOCK_TOKENS, *layer.keys[0, :, 0].shape))
            for layer in sample.layers
        ]
        self.block_bytes = self.layers[0][0, 0].nbytes
        self.registrations = engine.register(self.layers)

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
        """Those blocks of every pool, as a BlockList of all the layers numbers them."""
        return (np.arange(2 * len(self.layers))[:, None] * POOL_BLOCKS + blocks).ravel()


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
    engine = gpuwire.TransferEngine(name="prefill")
    cache = PagedCache(model, engine)
    output = model(torch.tensor([prompt], device=model.device))
    blocks = choose_blocks(len(prompt), seed=1)
    cache.store(output.past_key_values, blocks)
    # Taking the token waits for the GPU, so the blocks are complete when the peer hears of them.
    pipe.send((engine.descriptor, blocks, int(output.logits[0, -1].argmax())))
    # The blocks may be reused once the reader has said that it is done, or has been fenced.
    if engine.next_notification(timeout=600) is None:
        engine.fence("decode")
    pipe.recv()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="The fastest way to move data between two computers is")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--transport", default="auto")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer.encode(options.prompt)
    model = load_model(options)

    context = multiprocessing.get_context("spawn")
    pipe, their_end = context.Pipe()
    peer = context.Process(target=prefill, args=(options, prompt, their_end), daemon=True)
    peer.start()
    their_end.close()
    engine = gpuwire.TransferEngine(name="decode", transport=options.transport)
    cache = PagedCache(model, engine)
    descriptor, their_blocks, first = pipe.recv()

    with engine.connect(descriptor) as remote:
        ours = gpuwire.BlockList(cache.registrations, 0, cache.block_bytes, 2 * POOL_BLOCKS)
        theirs = gpuwire.BlockList(remote.registrations, 0, cache.block_bytes, 2 * POOL_BLOCKS)
        blocks = choose_blocks(len(prompt), seed=2)
        request = remote.read(
            ours,
            theirs,
            cache.indices(blocks),
            cache.indices(their_blocks),
            after=torch.cuda.current_stream() if model.device.type == "cuda" else None,
            notification="request 1",
        )
        request.wait()
        print(f"Moved {len(blocks)} blocks of {len(cache.layers)} layers by {request.transport}.")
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
