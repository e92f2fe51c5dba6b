#include "transfer.h"

#include <sys/eventfd.h>

#include <utility>

#include "background.h"
#include "gpuwire/remote_engine.h"
#include "selections.h"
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
PyRegistration registered(const Make& make, std::shared_ptr<const void> source = {}) {
  std::shared_ptr<Registration> registration;
  {
    const WithoutGil unlocked;
    registration = std::make_shared<Registration>(make());
  }
  const std::optional<int> gpu = gpu_of(*registration);
  return PyRegistration(
      std::make_shared<RegisteredLoan>(std::move(registration), gpu, std::move(source)));
}

PyRegistration register_array(const PyEngine& self, nb::handle array, const std::string& name,
                              bool read_only) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  const auto source = std::make_shared<ForeignMemory>(array, false, true);
  if (source->bytes().empty())
    raise(PyExc_ValueError,
          name.empty() ? "the array is empty" : "the array '" + name + "' is empty");
  const Tensor tensor = source->describe(array);
  return registered(
      [&] { return engine->register_tensor(tensor, name, read_only || source->is_read_only()); },
      source);
}

nb::dict register_by_keys(const PyEngine& self, const nb::dict& arrays, bool read_only) {
  nb::dict all;
  for (const nb::handle item : nb::list(arrays.attr("items")())) {
    std::string name;
    if (!nb::try_cast(item[0], name)) raise(PyExc_TypeError, "a tensor's name must be a str");
    all[item[0]] = nb::cast(register_array(self, item[1], name, read_only));
  }
  return all;
}

template <class Sequence>
std::vector<PyRegistration> register_each(const PyEngine& self, const Sequence& arrays,
                                          bool read_only) {
  std::vector<PyRegistration> all;
  for (const nb::handle array : nb::tuple(arrays))
    all.push_back(register_array(self, array, "", read_only));
  return all;
}

PyRegistration register_pointer(const PyEngine& self, std::uintptr_t address, std::size_t bytes,
                                bool read_only, nb::handle owner) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  auto* const data = std::bit_cast<std::byte*>(address);
  return registered(
      [&] {
        return read_only ? engine->register_read_only(data, bytes)
                         : engine->register_memory(data, bytes);
      },
      std::make_shared<nb::object>(nb::borrow(owner)));
}

PyRegistration allocate(const PyEngine& self, std::size_t bytes, std::string_view memory, int gpu) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  const auto kind = to_choice<MemoryKind>(memory, "memory");
  return registered([&] { return engine->allocate(bytes, kind, gpu); });
}

PySession open_session(const PyEngine& self, const PyRegistration& local,
                       const nb::bytes& descriptor) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  const std::shared_ptr<Registration> registration = local.open();
  const std::span bytes = bytes_of(descriptor);
  const std::optional<int> gpu = local.device();
  const WithoutGil unlocked;
  return {engine->session(*registration, bytes), gpu};
}

RemoteEngine connect_to(const PyEngine& self, const nb::bytes& descriptor) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  const std::span bytes = bytes_of(descriptor);
  const WithoutGil unlocked;
  return engine->connect(bytes);
}

bool fence(const PyEngine& self, const std::string& peer, double timeout) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  const Duration limit = to_duration(timeout, "timeout");
  const WithoutGil unlocked;
  return engine->fence(peer, limit);
}

nb::object next_notification(const PyEngine& self, Timeout timeout) {
  const std::shared_ptr<TransferEngine> engine = self.open();
  std::optional<Notification> heard;
  const auto attempt = [&](Duration slice) {
    heard = engine->next_notification(slice);
    return heard.has_value();
  };
  if (!wait_for(timeout, attempt, [&] { self.open(); })) return nb::none();
  const nb::bytes text(heard->text().data(), heard->text().size());
  return nb::module_::import_("gpuwire._notification")
      .attr("Notification")(nb::make_tuple(heard->registration, text), to_text(heard->sender));
}

nb::object await_notification(nb::handle_t<PyEngine> self) {
  auto& engine = nb::cast<PyEngine&>(self);
  engine.event_file = engine.open()->event_fd();
  // A second handle keeps the file open, even if the engine is closed meanwhile.
  return nb::module_::import_("gpuwire._async")
      .attr("next_notification")(self, *engine.event_file, PyEngine{engine.open()});
}

nb::dict list_peers(const PyEngine& self) {
  nb::dict peers;
  for (const PeerCounters& peer : self.open()->peers()) peers[to_text(peer.name)] = peer;
  return peers;
}

/// The streams are kept for good, since the engine runs until the last thing that it made has gone.
std::map<int, CudaStream> keep_streams(const std::optional<std::map<int, nb::object>>& given) {
  std::map<int, CudaStream> streams;
  for (const auto& [gpu, object] : given.value_or(std::map<int, nb::object>())) {
    if (std::optional<UserStream> stream = to_stream(object)) {
      streams[gpu] = stream->handle;
      stream->owner.release();
    }
  }
  return streams;
}

void make_engine(PyEngine* self, const std::string& address, std::uint16_t port,
                 const std::string& transport, unsigned channels, unsigned workers,
                 std::size_t chunk_bytes, unsigned max_chunks, double spin, double peer_timeout,
                 double request_timeout, const std::string& rdma_device,
                 std::optional<unsigned> gid_index, unsigned traffic_class, unsigned service_level,
                 bool stage_gpu_memory, const std::string& name, unsigned block_workers,
                 const std::string& encryption, const std::string& secret,
                 std::size_t pack_below_bytes,
                 const std::optional<std::map<int, nb::object>>& cuda_streams) {
  const TransferOptions options{address,
                                port,
                                transport,
                                channels,
                                workers,
                                block_workers,
                                chunk_bytes,
                                max_chunks,
                                to_duration(spin, "spin"),
                                to_duration(peer_timeout, "peer_timeout"),
                                to_duration(request_timeout, "request_timeout"),
                                {.device = rdma_device,
                                 .gid_index = gid_index,
                                 .traffic_class = traffic_class,
                                 .service_level = service_level,
                                 .stage_gpu_memory = stage_gpu_memory},
                                name,
                                logging_handler(),
                                parse_encryption(encryption),
                                secret,
                                pack_below_bytes,
                                keep_streams(cuda_streams)};
  const WithoutGil unlocked;
  new (self) PyEngine{std::make_shared<TransferEngine>(options)};
}

}  // namespace

RegisteredLoan::~RegisteredLoan() {
  if (registration.use_count() == 0) return;  // A benchmark's harness owns it.
  if (const WithoutGil unlocked; registration->deregister()) {
    registration.reset();
    return;
  }
  log_warning(
      "a frozen peer can still reach a registration, so its memory is kept until that peer wakes "
      "or dies");
  keep_until_confirmed(std::move(registration), std::move(source_));
}

PyRegistration::PyRegistration(const std::shared_ptr<RegisteredLoan>& loan)
    : Array(loan,
            {.data = loan->registration->data(),
             .memory = loan->registration->kind(),
             .columns = loan->registration->size(),
             .is_read_only = loan->registration->read_only()},
            "registration") {}

std::shared_ptr<Registration> PyRegistration::open() const {
  if (closed_) raise(PyExc_ValueError, "the registration is closed");
  return {loan(), static_cast<RegisteredLoan&>(*loan()).registration.get()};
}

std::optional<int> PyRegistration::device() const {
  return open()->kind() == MemoryKind::device ? loan()->gpu() : std::nullopt;
}

bool PyRegistration::close() {
  const std::shared_ptr<Registration> registration = closed_ ? closing_.lock() : open();
  if (!std::exchange(closed_, true)) closing_ = static_cast<RegisteredLoan&>(*loan()).registration;
  release();
  const WithoutGil unlocked;
  return !registration || registration->deregister();
}

std::shared_ptr<TransferEngine> PyEngine::open() const {
  if (!engine) raise(PyExc_ValueError, "the engine is closed");
  stamp.require_own_process();
  return engine;
}

void PyEngine::close() {
  std::shared_ptr<TransferEngine> closing = std::exchange(engine, nullptr);
  if (closing && event_file && !stamp.is_inherited()) eventfd_write(*event_file, 1);
  {
    const WithoutGil unlocked;
    closing.reset();
  }
  log_warnings();
}

void bind_transfer(nb::module_& module) {
  nb::class_<PyRegistration, Array> registration(
      module, "Registration",
      "Memory that transfers may use, as bytes. It ends when closed, or with its last reference.");
  registration.def_prop_ro("id", [](const PyRegistration& self) { return self.open()->id(); })
      .def_prop_ro("name", [](const PyRegistration& self) { return to_text(self.open()->name()); })
      .def_prop_ro("read_only", [](const PyRegistration& self) { return self.open()->read_only(); })
      .def_prop_ro(
          "descriptor",
          [](const PyRegistration& self) {
            const std::span<const std::byte> bytes = self.open()->descriptor();
            return nb::bytes(bytes.data(), bytes.size());
          },
          "What a peer needs to open a session. Whoever has it can use the memory.")
      .def(
          "close", &PyRegistration::close,
          "Let requests in flight finish, and refuse later ones. Tensors stay valid.\n\nFalse "
          "means that a frozen peer on this host may still touch the memory; call it again later.");
  bind_context(registration, &PyRegistration::end);
  bind_indexing(registration);

  nb::class_<PeerCounters>(module, "PeerCounters", "What an engine has done with one peer.")
      .def_ro("requests", &PeerCounters::requests, "This engine's, that have ended.")
      .def_ro("failed", &PeerCounters::failed, "Of those, the ones that did not end as done.")
      .def_ro("bytes_written", &PeerCounters::bytes_written)
      .def_ro("bytes_read", &PeerCounters::bytes_read)
      .def_ro("notifications_sent", &PeerCounters::notifications_sent)
      .def_ro("notifications_received", &PeerCounters::notifications_received)
      .def_ro("bytes_served", &PeerCounters::bytes_served,
              "Of the peer's requests, what this engine's workers moved.");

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
           "stage_gpu_memory"_a = false, "name"_a = "", "block_workers"_a = 0,
           "encryption"_a = "auto", "secret"_a = "", "pack_below_bytes"_a = usual.pack_below_bytes,
           "cuda_streams"_a = nb::none(),
           "Peers reach it at `address`, and it listens on no other. Times are in seconds.")
      .def("register", register_each<nb::list>, "array"_a, nb::kw_only(), "read_only"_a = false,
           nb::sig("def register(self, array: list[typing.Any], *, read_only: bool = False) -> "
                   "list[Registration]"))
      .def("register", register_each<nb::tuple>, "array"_a, nb::kw_only(), "read_only"_a = false,
           nb::sig("def register(self, array: tuple[typing.Any, ...], *, read_only: bool = False) "
                   "-> list[Registration]"))
      .def("register", register_by_keys, "array"_a, nb::kw_only(), "read_only"_a = false,
           nb::sig("def register(self, array: dict[str, typing.Any], *, read_only: bool = False) "
                   "-> dict[str, Registration]"))
      .def("register", register_array, "array"_a, nb::kw_only(), "name"_a = "",
           "read_only"_a = false,
           nb::sig("def register(self, array: typing.Any, *, name: str = '', read_only: bool = "
                   "False) -> Registration"),
           "Register an array or tensor, or each of several, on the host or a GPU, and keep it "
           "alive.\n\n"
           "A peer finds it by `name`, or by its key in a dict. Offsets count bytes from its "
           "lowest\n"
           "element. Only selections can use a view that has gaps. An array that is read-only is\n"
           "registered as such.")
      .def("register_pointer", register_pointer, "address"_a, "nbytes"_a, nb::kw_only(),
           "read_only"_a = false, "owner"_a.none() = nb::none(),
           "Register memory by its address. `owner` is kept alive until the registration ends.")
      .def("allocate", allocate, "nbytes"_a, "memory"_a = "host", "gpu"_a = 0,
           "Allocate and register. Peers on this host reach such memory fastest.")
      .def("session", open_session, "local"_a, "descriptor"_a, nb::keep_alive<0, 2>(),
           "The open session of this pair, or a new one; so this is also how to reconnect.")
      .def_prop_ro("name", [](const PyEngine& self) { return to_text(self.open()->name()); })
      .def_prop_ro(
          "descriptor",
          [](const PyEngine& self) {
            const std::vector<std::byte> bytes = self.open()->descriptor();
            return nb::bytes(bytes.data(), bytes.size());
          },
          "What a peer needs to `connect`. It holds the keys of all the present registrations.")
      .def("connect", connect_to, "descriptor"_a, "A new connection to the engine that made it.")
      .def("fence", fence, "peer"_a, "timeout"_a = 1.0,
           "Disconnect the peer of that name, and revoke the descriptors made so far for it.\n\n"
           "True means that it cannot touch this engine's memory until it gets a new descriptor.\n"
           "After False, call this again later.")
      .def("next_notification", next_notification, "timeout"_a = nb::none(),
           nb::sig("def next_notification(self, timeout: float | None = None) -> "
                   "gpuwire._notification.Notification | None"),
           "The oldest one that peers have sent; None after `timeout`.")
      .def("next_notification_async", await_notification,
           nb::sig("def next_notification_async(self) -> collections.abc.Coroutine[typing.Any, "
                   "None, gpuwire._notification.Notification]"),
           "The same, to be awaited.")
      .def_prop_ro("peers", list_peers, nb::sig("def peers(self) -> dict[str, PeerCounters]"),
                   "By name, each peer that is connected in either direction.")
      .def("close", &PyEngine::close, "It stops once all that it made has gone too.");
  bind_context(engine, &PyEngine::close);
}

}  // namespace gpuwire::python
