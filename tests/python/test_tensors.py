"""PyTorch and CuPy, which are tested where they are installed."""

import contextlib

import numpy as np
import pytest
from running import free_port
from support import SLOTS, config, frame_of, needs_gpu, send_batch, write_capture

import gpuwire

BUSY_CYCLES = 200_000_000


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")

    def stream(self):
        return self.module.cuda.Stream()

    def on(self, stream):
        return self.module.cuda.stream(stream)

    def keep_busy(self):
        self.module.cuda._sleep(BUSY_CYCLES)

    def zeros(self, count):
        return self.module.zeros(count, dtype=self.module.float32, device="cuda")

    def to_numpy(self, tensor):
        return tensor.cpu().numpy()


class CuPy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")
        self.spin = self.module.RawKernel(
            f"""extern "C" __global__ void spin() {{
                  for (long long end = clock64() + {BUSY_CYCLES}; clock64() < end;) {{}}
                }}""",
            "spin",
        )

    def stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def on(self, stream):
        return stream

    def keep_busy(self):
        self.spin((1,), (1,), ())

    def zeros(self, count):
        return self.module.zeros(count, "f4")

    def to_numpy(self, tensor):
        return tensor.get()


@pytest.fixture(params=[Torch, CuPy])
def library(request):
    return request.param()


@pytest.mark.parametrize("output", ["fp16", "bf16"])
def test_torch_takes_host_batches(output):
    torch = pytest.importorskip("torch")
    with gpuwire.Stream(config(output=output)) as stream:
        expected = send_batch(stream, 0)
        batch = stream.reorder().next(10)
        tensor = torch.from_dlpack(batch)
        assert str(tensor.dtype) == f"torch.{batch.dtype}"
        assert tensor.data_ptr() == torch.from_dlpack(batch).data_ptr()
        np.testing.assert_array_equal(tensor.float(), expected)


def test_batches_lie_in_the_tensor_that_is_supplied_for_their_region():
    torch = pytest.importorskip("torch")
    memory = torch.zeros(1 << 22, dtype=torch.uint8)
    with gpuwire.Stream(config(), memory={"batches": memory}) as stream:
        expected = send_batch(stream, 0)
        tensor = torch.from_dlpack(stream.reorder().next(10))
    assert tensor.data_ptr() == memory.data_ptr()
    del memory
    np.testing.assert_array_equal(tensor.float(), expected)
    with pytest.raises(gpuwire.Error, match="the memory supplied for it has 64"):
        gpuwire.Stream(config(), memory={"batches": torch.zeros(16)})


def test_torch_views_register_where_they_lie():
    torch = pytest.importorskip("torch")
    engine = gpuwire.TransferEngine()
    tensor = torch.zeros(4, 4, dtype=torch.bfloat16)
    assert np.from_dlpack(engine.register(tensor.T)).ctypes.data == tensor.data_ptr()
    assert engine.register(tensor[:, 1])[:].shape == (4,)


@needs_gpu
def test_gpu_batches_are_shared_and_refused_by_numpy(library):
    with gpuwire.Stream(config("device")) as stream:
        expected = send_batch(stream, 0)
        batch = stream.reorder().next(10)
        tensor = library.module.from_dlpack(batch)
        np.testing.assert_array_equal(library.to_numpy(tensor), expected)
        assert library.to_numpy(library.module.from_dlpack(batch.present)).all()
        tensor += 1
        np.testing.assert_array_equal(batch.copy(), expected + 1.0)
        with pytest.raises(TypeError, match="GPU memory"):
            np.asarray(batch)


@needs_gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_gpu_buffers_wait_for_a_slow_consumers_stream(library, own_stream, tmp_path):
    count = 12
    capture = write_capture(tmp_path / "a.pcap", map(frame_of, range(count * SLOTS)))
    expected, _ = gpuwire.read_capture(config(), capture)
    consumer = library.stream()
    copies = library.zeros(expected.size).reshape(count, SLOTS, -1)
    library.to_numpy(copies)
    with (
        gpuwire.Stream(config("device", buffers=4), pcap=capture) as stream,
        library.on(consumer) if own_stream else contextlib.nullcontext(),
    ):
        stage = stream.reorder()
        while (batch := stage.next(stream=consumer if own_stream else None)) is not None:
            with batch:
                tensor = library.module.from_dlpack(batch)
                library.keep_busy()
                copies[batch.id] = tensor
                del tensor
        np.testing.assert_array_equal(library.to_numpy(copies).reshape(expected.shape), expected)


@needs_gpu
@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_gpu_transfers_follow_their_stream(library, transport):
    ours, peer = gpuwire.TransferEngine(transport=transport), gpuwire.TransferEngine()
    source, target = library.zeros(1 << 16), library.zeros(1 << 16)
    source += 1
    library.to_numpy(target)
    local, remote = ours.register(source), peer.register(target)
    assert local.memory == "device"
    request = ours.session(local, remote.descriptor).request()
    producer = library.stream()
    with library.on(producer):
        library.keep_busy()
        source += 1
        request.write(0, 0, local.nbytes, stream=producer)
    assert request.wait(10)
    assert (library.to_numpy(target) == 2).all()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_sender_reads_a_tensor_after_the_current_stream(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    types = {"input_type": "int16", "output_type": "fp32", "complex": True}
    stage = {"method": {"rtp": {"packets_per_batch": 8}}, "data_types": types}
    socket = {"local_addr": f"udp://127.0.0.1:{free_port()}"}
    settings = {"interfaces": [{"socket_config": socket, "rx": {"reorder_configs": [stage]}}]}
    side = torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext()
    with gpuwire.Stream(settings) as stream, gpuwire.Sender(settings) as sender, side:
        turned = torch.zeros((100, 8), dtype=torch.complex64, device=device)
        for number in range(1, 4):
            if device == "cuda":
                torch.cuda._sleep(20_000_000)
            turned += 1 + 2j
            sender.send(turned.T.conj())
            np.testing.assert_array_equal(
                stream.reorder().next(20), np.full((8, 100), number * (1 - 2j))
            )
