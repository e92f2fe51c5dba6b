#include "array.h"
#include "stream.h"
#include "stream/chunk_pool.h"

namespace gpuwire::python {
namespace {

using detail::BurstAccess;

class BurstLoan final : public Loan {
 public:
  BurstLoan(Burst taken, HeldBufferCounter& held_buffers)
      : Loan(BurstAccess::pool(taken).gpu()),
        burst(std::move(taken)),
        count_(held_buffers.add(BurstAccess::pool(burst).spec().chunks)) {}
  ~BurstLoan() override {
    after_users([&](std::optional<CudaStream> stream) {
      Burst leaving = std::move(burst);
      BurstAccess::set_stream(leaving, stream);
    });
  }

  Burst burst;

 private:
  std::shared_ptr<const void> count_;
};

class PyBurst {
 public:
  explicit PyBurst(std::shared_ptr<BurstLoan> loan) : loan_(std::move(loan)) {}

  const Burst& burst() const {
    if (!loan_) raise(PyExc_ValueError, "the burst has been released");
    return loan_->burst;
  }
  std::size_t checked(std::int64_t index) const {
    return to_index(index, burst().size(), "packet");
  }

  Array packet(std::int64_t index, std::int64_t segment) const {
    const std::size_t chosen = to_index(segment, burst().segments(), "segment");
    const Packet& part = burst().packets(chosen)[checked(index)];
    return bytes_in(chosen, {part.data, part.size});
  }
  Array payload(std::int64_t index) const {
    return bytes_in(burst().segments() - 1, burst().payload(checked(index)));
  }
  void release() { std::exchange(loan_, nullptr); }

 private:
  Array bytes_in(std::size_t segment, std::span<const std::byte> bytes) const {
    return {loan_,
            {.data = bytes.data(), .memory = burst().memory(segment), .columns = bytes.size()}};
  }

  std::shared_ptr<BurstLoan> loan_;
};

std::optional<PyBurst> next_burst(StreamPart<RxQueue>& self, Timeout timeout,
                                  StreamArgument stream) {
  const std::optional<UserStream> user = to_stream(stream.object);
  std::optional<Burst> burst = take_next(self, timeout, {}, "bursts");
  if (!burst) return std::nullopt;
  const auto loan = std::make_shared<BurstLoan>(std::move(*burst), self.held_buffers);
  if (user) loan->use_on(*user);
  return PyBurst(loan);
}

template <auto kGetter>
auto of_packet(const PyBurst& self, std::int64_t index) {
  return (self.burst().*kGetter)(self.checked(index));
}

Counters counters_of(const StreamPart<RxQueue>& self) {
  const RxCounters seen = self.open()->counters();
  Counters named{{"packets", seen.packets}, {"bytes", seen.bytes}, {"bursts", seen.bursts}};
  for (const auto& [reason, count] : seen.dropped) named["dropped_" + reason] = count;
  return named;
}

}  // namespace

void bind_receiving(nb::module_& module) {
  nb::class_<PyBurst> burst(module, "Burst", "Received packets, in order of arrival.");
  burst.def("__len__", [](const PyBurst& self) { return self.burst().size(); })
      .def_prop_ro("nbytes", [](const PyBurst& self) { return self.burst().bytes(); })
      .def_prop_ro(
          "segments", [](const PyBurst& self) { return self.burst().segments(); },
          "The regions that each packet is spread over: 2 for header-data split.")
      .def("packet", &PyBurst::packet, "index"_a, "segment"_a = 0,
           "A frame, or on a socket a UDP payload; as much as lies in one segment.")
      .def("payload", &PyBurst::payload, "index"_a,
           "The UDP payload, as much as lies in the last segment.")
      .def("flow_id", of_packet<&Burst::flow_id>, "index"_a, "The flow that it matched, if any.")
      .def("connection", of_packet<&Burst::connection>, "index"_a,
           "For TCP and RoCE, the connection that it came on, from 1.")
      .def(
          "timestamp_ns",
          [](const PyBurst& self, std::int64_t index) {
            return of_packet<&Burst::timestamp>(self, index).ns;
          },
          "index"_a, "When it arrived.")
      .def("release", &PyBurst::release,
           "Let go of the buffers now. Arrays keep their share of them.");
  bind_context(burst, &PyBurst::release);

  nb::class_<StreamPart<RxQueue>> queue(
      module, "RxQueue", "An iterator of bursts: the packets that feed no reorder stage.");
  bind_source(queue, next_burst,
              "The next burst, or None after `timeout` seconds or at the end.\n\nIts buffers are "
              "not reused until `stream` has passed its release.");
  queue.def("counters", counters_of, "packets, bytes, bursts, and dropped_REASON for each reason.");
}

}  // namespace gpuwire::python
