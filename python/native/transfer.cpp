#include "transfer.h"

#include <utility>

#include "waiting.h"

namespace gpuwire::python {
namespace {

std::optional<int> gpu_of(const Registration& registration) {
  if (registration.kind() != MemoryKind::device && registration.kind() != MemoryKind::host_pinned)
    return std::nullopt;
  const auto allocation = detail::cuda::find_allocation(registration.data());
  return allocation ? allocation->device : 0;
}

template <class Make>
PyRegistration registered(const Make& make, std::unique_ptr<ForeignMemory> source = {}) {
  std::shared_ptr<Registration> registration;
  {
    const WithoutGil unlocked;
    registration = std::make_shared<Registration>(make());
  }
  const std::optional<int> gpu = gpu_of(*registration);
  return PyRegistration(
      std::make_shared<RegisteredLoan>(std::move(registration), gpu, std::move(source)));
}

PyRegistration register_array(const PyEngine& self, nb::handle array) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  auto source = std::make_unique<ForeignMemory>(array, true);
  const std::span<std::byte> bytes = source->bytes();
  if (bytes.empty()) raise(PyExc_ValueError, "the array is empty");
  return registered([&] { return engine->register_memory(bytes.data(), bytes.size()); },
                    std::move(source));
}

PyRegistration allocate(const PyEngine& self, std::size_t bytes, std::string_view memory, int gpu) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  const auto kind = to_choice<MemoryKind>(memory, "memory");
  return registered([&] { return engine->allocate(bytes, kind, gpu); });
}

Session open_session(const PyEngine& self, const PyRegistration& local,
                     const nb::bytes& descriptor) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  const std::shared_ptr<Registration> registration = local.open();
  const std::span bytes(static_cast<const std::byte*>(descriptor.data()), descriptor.size());
  const WithoutGil unlocked;
  return engine->session(*registration, bytes);
}

std::optional<std::pair<std::uint64_t, nb::bytes>> next_notification(const PyEngine& self,
                                                                     Timeout timeout) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  std::optional<Notification> heard;
  const auto attempt = [&](Duration slice) {
    heard = engine->next_notification(slice);
    return heard.has_value();
  };
  if (!wait_for(timeout, attempt, [&] { self.open(); })) return std::nullopt;
  return std::pair(heard->registration, nb::bytes(heard->letters.data(), heard->size));
}

void make_engine(PyEngine* self, const std::string& address, std::uint16_t port,
                 const std::string& transport, unsigned channels, unsigned workers,
                 std::size_t chunk_bytes, unsigned max_chunks, double spin, double peer_timeout,
                 double request_timeout, const std::string& rdma_device,
                 std::optional<unsigned> gid_index, unsigned traffic_class, unsigned service_level,
                 bool stage_gpu_memory) {
  const TransferOptions options{address,
                                port,
                                transport,
                                channels,
                                workers,
                                chunk_bytes,
                                max_chunks,
                                to_duration(spin, "spin"),
                                to_duration(peer_timeout, "peer_timeout"),
                                to_duration(request_timeout, "request_timeout"),
                                {.device = rdma_device,
                                 .gid_index = gid_index,
                                 .traffic_class = traffic_class,
                                 .service_level = service_level,
                                 .stage_gpu_memory = stage_gpu_memory}};
  const WithoutGil unlocked;
  new (self) PyEngine{std::make_shared<TransferEngine>(options)};
}

}  // namespace

RegisteredLoan::~RegisteredLoan() {
  // The array stays alive until every peer has confirmed that it no longer uses the memory.
  const WithoutGil unlocked;
  registration.reset();
}

PyRegistration::PyRegistration(const std::shared_ptr<RegisteredLoan>& loan)
    : Array(loan,
            {.data = loan->registration->data(),
             .memory = loan->registration->kind(),
             .columns = loan->registration->size()},
            "registration") {}

std::shared_ptr<Registration> PyRegistration::open() const {
  if (closed_) raise(PyExc_ValueError, "the registration is closed");
  return {loan(), static_cast<RegisteredLoan&>(*loan()).registration.get()};
}

bool PyRegistration::close() {
  if (closed_) return true;
  const std::shared_ptr<Registration> registration = open();
  closed_ = true;
  release();
  const WithoutGil unlocked;
  return registration->deregister();
}

std::shared_ptr<TransferEngine> PyEngine::open() const {
  if (!engine) raise(PyExc_ValueError, "the engine is closed");
  return engine;
}

void PyEngine::close() {
  std::shared_ptr<TransferEngine> closing = std::exchange(engine, nullptr);
  const WithoutGil unlocked;
  closing.reset();
}

void bind_transfer(nb::module_& module) {
  nb::class_<PyRegistration, Array> registration(
      module, "Registration",
      "Memory that transfers may use, as bytes. It ends when closed, or with its last reference.");
  registration.def_prop_ro("id", [](const PyRegistration& self) { return self.open()->id(); })
      .def_prop_ro(
          "descriptor",
          [](const PyRegistration& self) {
            const std::span<const std::byte> bytes = self.open()->descriptor();
            return nb::bytes(bytes.data(), bytes.size());
          },
          "What a peer needs to open a session. Whoever has it can read and write the memory.")
      .def("close", &PyRegistration::close,
           "Let requests in flight finish, and refuse later ones. Tensors stay valid.\n\nFalse "
           "means that a peer fell silent before confirming that.");
  bind_context(registration, &PyRegistration::end);

  const TransferOptions usual;
  nb::class_<PyEngine> engine(module, "TransferEngine",
                              "One-sided reads and writes between registered memory.");
  engine
      .def("__init__", make_engine, "address"_a = usual.address, "port"_a = usual.port,
           nb::kw_only(), "transport"_a = usual.transport, "channels"_a = usual.channels,
           "workers"_a = usual.workers, "chunk_bytes"_a = usual.chunk_bytes,
           "max_chunks"_a = usual.max_chunks, "spin"_a = detail::to_seconds(usual.spin),
           "peer_timeout"_a = detail::to_seconds(usual.peer_timeout),
           "request_timeout"_a = detail::to_seconds(usual.request_timeout), "rdma_device"_a = "",
           "gid_index"_a = nb::none(), "traffic_class"_a = 0, "service_level"_a = 0,
           "stage_gpu_memory"_a = false,
           "Peers reach it at `address`, and it listens on no other. Times are in seconds.")
      .def("register", register_array, "array"_a,
           "Register a contiguous, writable array or tensor, on the host or a GPU, and keep it "
           "alive.")
      .def("allocate", allocate, "nbytes"_a, "memory"_a = "host", "gpu"_a = 0,
           "Allocate and register. Peers on this host reach such memory fastest.")
      .def("session", open_session, "local"_a, "descriptor"_a,
           "The open session of this pair, or a new one; so this is also how to reconnect.")
      .def("next_notification", next_notification, "timeout"_a = nb::none(),
           "The id of the registration that a peer used, and its text; None after `timeout`.")
      .def("close", &PyEngine::close, "It stops once all that it made has gone too.");
  bind_context(engine, &PyEngine::close);
}

}  // namespace gpuwire::python
