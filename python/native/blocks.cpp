// RemoteEngine, and the lists and requests that it uses.

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include <numeric>

#include "background.h"
#include "current_streams.h"
#include "gpuwire/remote_engine.h"
#include "selections.h"
#include "waiting.h"

namespace gpuwire::python {
namespace {

struct RegistrationsTag {
  static constexpr auto kName = nb::detail::const_name(
      "Registration | RemoteRegistration | collections.abc.Sequence[Registration] | "
      "collections.abc.Sequence[RemoteRegistration]");
};

struct SelectionsTag {
  static constexpr auto kName = nb::detail::const_name(
      "Selection | Registration | collections.abc.Sequence[Selection | Registration]");
};

/// Where the local side of a request lies.
struct LocalMemory {
  void add(nb::handle registration) {
    const bool is_local = nb::isinstance<PyRegistration>(registration);
    const auto gpu =
        is_local ? nb::cast<const PyRegistration&>(registration).device() : std::nullopt;
    has_host_memory |= !gpu;
    if (gpu && std::ranges::count(gpus, *gpu) == 0) gpus.push_back(*gpu);
  }

  std::vector<int> gpus;
  bool has_host_memory = false;
};

struct PyBlockList {
  PyBlockList(std::span<const Blocks> runs, nb::tuple given)
      : list(runs), registrations(std::move(given)) {
    for (const nb::handle each : registrations) memory.add(each);
  }

  BlockList list;
  nb::tuple registrations;  ///< Kept alive.
  LocalMemory memory;
};

std::uint64_t id_of(nb::handle registration) {
  if (nb::isinstance<PyRegistration>(registration))
    return nb::cast<const PyRegistration&>(registration).open()->id();
  if (nb::isinstance<RemoteRegistration>(registration))
    return nb::cast<const RemoteRegistration&>(registration).id;
  raise(PyExc_TypeError, fmt::format("expected a Registration or a RemoteRegistration, not {}",
                                     nb::type_name(registration.type()).c_str()));
}

void make_block_list(PyBlockList* self, Typed<RegistrationsTag> given, Typed<CountsTag> offset,
                     Typed<CountsTag> nbytes, Typed<CountsTag> count, Typed<CountsTag> stride) {
  const bool is_many = PyList_Check(given.object.ptr()) || PyTuple_Check(given.object.ptr());
  nb::tuple registrations = is_many ? nb::tuple(given.object) : nb::make_tuple(given.object);
  const std::array<Counts, 4> fields{Counts(offset.object, "offset"),
                                     Counts(nbytes.object, "nbytes"), Counts(count.object, "count"),
                                     Counts(stride.object, "stride")};
  std::optional<std::size_t> length = is_many ? std::optional(registrations.size()) : std::nullopt;
  for (const Counts& field : fields) {
    if (!length) length = field.size();
    if (field.size() && field.size() != length)
      raise(PyExc_ValueError, "registration, offset, nbytes, count and stride differ in length");
  }
  std::vector<Blocks> runs(length.value_or(1));
  for (std::size_t i = 0; i < runs.size(); ++i) {
    runs[i] = {is_many || i == 0 ? id_of(registrations[i]) : runs[0].registration, fields[0][i],
               fields[1][i], fields[2][i], fields[3][i]};
  }
  new (self) PyBlockList(runs, std::move(registrations));
}

/// The indices of a request's blocks. None stands for the whole list.
class Indices {
 public:
  Indices(nb::handle object, const BlockList& list, const char* name) {
    if (!object.is_none()) {
      indices = counts_.emplace(object, name).all(storage_);
      return;
    }
    if (list.size() > Session::kMostPieces)
      raise(PyExc_ValueError, fmt::format("a request has up to {} blocks", Session::kMostPieces));
    storage_.resize(list.size());
    std::iota(storage_.begin(), storage_.end(), 0);
    indices = storage_;
  }

  std::span<const std::uint64_t> indices;

 private:
  std::optional<Counts> counts_;
  std::vector<std::uint64_t> storage_;
};

class PyBlockRequest {
 public:
  /// Raises if the request has been refused. `local` keeps its registrations.
  PyBlockRequest(BlockRequest request, nb::object local)
      : local_(std::move(local)), request_(std::move(request)) {
    poll();
  }
  PyBlockRequest(PyBlockRequest&& other) noexcept
      : was_cancelled(other.was_cancelled),
        local_(std::move(other.local_)),
        request_(std::move(other.request_)),
        is_outcome_seen_(std::exchange(other.is_outcome_seen_, true)),
        is_dropped_(other.is_dropped_) {}

  /// A request that is still pending goes to a thread, which keeps its tensors until it ends.
  // NOLINTNEXTLINE(bugprone-exception-escape): those calls catch what their arguments throw.
  ~PyBlockRequest() {
    if (is_outcome_seen_) return;
    if (request_.poll() == TransferStatus::pending && !std::exchange(is_dropped_, true)) {
      call_background([this](nb::handle module) {
        const nb::object finish = module.attr("threads").attr("finish");
        finish(nb::cast(std::move(*this)));
      });
      if (is_outcome_seen_) return;  // It has been moved.
    }
    if (request_.poll() == TransferStatus::pending) {
      const WithoutGil unlocked;
      request_.wait();
    }
    const TransferStatus status = request_.poll();
    if (status != TransferStatus::done && status != TransferStatus::forked && !was_cancelled)
      log_unseen_failure([this] { poll(); });
  }

  bool poll() {
    const TransferStatus status = request_.poll();
    is_outcome_seen_ = status != TransferStatus::pending;
    if (is_outcome_seen_ && status != TransferStatus::done)
      raise_for_blocks(status, request_.reason());
    return is_outcome_seen_;
  }

  bool wait(Timeout timeout) {
    wait_for(timeout,
             [&](Duration slice) { return request_.wait(slice) != TransferStatus::pending; });
    return poll();
  }

  void cancel() {
    was_cancelled = true;
    request_.cancel();
  }

  int event_fd() { return request_.event_fd(); }
  const BlockRequest& get() const { return request_; }

  bool was_cancelled = false;

 private:
  nb::object local_;
  BlockRequest request_;
  bool is_outcome_seen_ = false;
  bool is_dropped_ = false;  ///< The program has let go of it, and the thread has it.
};

using PlacedSignal =
    std::optional<std::variant<std::pair<std::uint64_t, std::uint64_t>,
                               std::tuple<RemoteRegistration, std::uint64_t, std::uint64_t>>>;

/// The keyword arguments of a request.
struct PostOptions {
  nb::handle stream;
  nb::handle after;
  bool data_ready;
  nb::handle notification;
  const PlacedSignal& signal;
};

/// `kept` holds the local registrations.
template <class Side>
PyBlockRequest post(const RemoteEngine& self, bool is_write, const Side& local, const Side& remote,
                    const LocalMemory& memory, nb::object kept, const PostOptions& given) {
  RequestOptions options{
      .data_ready = given.data_ready,
      .notification = to_notification(given.notification, RemoteEngine::kLongestNotification)};
  if (given.signal && given.signal->index() == 0) {
    const auto [offset, value] = std::get<0>(*given.signal);
    options.signal = Signal{offset, value};
  } else if (given.signal) {
    const auto& [registration, offset, value] = std::get<1>(*given.signal);
    options.signal = Signal{offset, value, registration.id};
  }
  const std::optional<UserStream> stream = to_stream(given.stream);
  std::optional<UserStream> after = to_stream(given.after);
  const bool may_wait_for_peer = stream || after;
  if (!stream && !after && !given.data_ready)
    after = follow_current_streams(memory.gpus, memory.gpus.size() == 1 && !memory.has_host_memory);
  if (after) options.after = after->handle;
  if (stream) options.stream = stream->handle;
  if (stream && stream->owner) kept = nb::make_tuple(kept, stream->owner);

  std::optional<WithoutGil> unlocked;
  if (may_wait_for_peer) unlocked.emplace();
  BlockRequest request =
      is_write ? self.write(local, remote, options) : self.read(local, remote, options);
  unlocked.reset();
  return {std::move(request), std::move(kept)};
}

template <bool kIsWrite>
PyBlockRequest post_blocks(const RemoteEngine& self, nb::handle_t<PyBlockList> local,
                           const PyBlockList& remote, Typed<CountsTag> local_indices,
                           Typed<CountsTag> remote_indices, StreamArgument stream,
                           StreamArgument after, bool data_ready, Typed<TextTag> notification,
                           const PlacedSignal& signal) {
  const auto& own = nb::cast<const PyBlockList&>(local);
  const Indices own_indices(local_indices.object, own.list, "local_indices");
  const Indices their_indices(remote_indices.object, remote.list, "remote_indices");
  return post(self, kIsWrite, BlockSelection{own.list, own_indices.indices},
              BlockSelection{remote.list, their_indices.indices}, own.memory, nb::borrow(local),
              {stream.object, after.object, data_ready, notification.object, signal});
}

/// Adds the registration of each local one to `registrations`, which is null for the remote side.
std::vector<Selection> to_selections(nb::handle given, nb::list* registrations) {
  const bool is_many = PyList_Check(given.ptr()) || PyTuple_Check(given.ptr());
  std::vector<Selection> all;
  for (const nb::handle item : is_many ? nb::tuple(given) : nb::make_tuple(given)) {
    PySelection each = PySelection::of(item);
    if (each.registration.is_valid() != (registrations != nullptr)) {
      raise(PyExc_TypeError,
            "in both read and write, this process's selections come first, and the peer's second");
    }
    if (registrations != nullptr) registrations->append(each.registration);
    all.push_back(std::move(each.selection));
  }
  return all;
}

template <bool kIsWrite>
PyBlockRequest post_selections(const RemoteEngine& self, Typed<SelectionsTag> local,
                               Typed<SelectionsTag> remote, StreamArgument stream,
                               StreamArgument after, bool data_ready, Typed<TextTag> notification,
                               const PlacedSignal& signal) {
  nb::list registrations;
  const std::vector<Selection> own = to_selections(local.object, &registrations);
  const std::vector<Selection> theirs = to_selections(remote.object, nullptr);
  LocalMemory memory;
  for (const nb::handle each : registrations) memory.add(each);
  return post(self, kIsWrite, std::span(own), std::span(theirs), memory, registrations,
              {stream.object, after.object, data_ready, notification.object, signal});
}

PySelection select_remote(const RemoteEngine& self,
                          const std::variant<std::string, RemoteRegistration>& key) {
  try {
    return {key.index() == 0 ? self.select(std::get<0>(key)) : self.select(std::get<1>(key).id),
            {}};
  } catch (const Error& error) {
    if (error.layer() != Layer::input) throw;
    raise(PyExc_KeyError, fmt::format("{}. {}", error.what(), error.advice()));
  }
}

bool wait_all(const RemoteEngine& self, Timeout timeout) {
  return wait_for(timeout, [&](Duration slice) { return self.wait_all(slice); });
}

void close_remote(RemoteEngine& self) {
  {
    const WithoutGil unlocked;
    self.close();
  }
  log_warnings();
}

/// A block that ends normally lets its requests finish, as one that writes a file flushes it.
void exit_remote(RemoteEngine& self, const nb::args& exception) {
  if (exception.empty() || exception[0].is_none()) wait_all(self, {});
  close_remote(self);
}

void bind_remote_engine(nb::module_& module) {
  nb::class_<RemoteEngine> type(module, "RemoteEngine", "A connection to another engine.");
  const auto bind_post = [&](const char* name, auto of_blocks, auto of_selections,
                             const char* doc) {
    const auto bind = [&](auto function, const auto&... more) {
      type.def(name, function, "local"_a, "remote"_a, more..., nb::kw_only(),
               "stream"_a.none() = nb::none(), "after"_a.none() = nb::none(),
               "data_ready"_a = false, "notification"_a.none() = nb::none(),
               "signal"_a = nb::none());
    };
    bind(of_blocks, "local_indices"_a.none() = nb::none(), "remote_indices"_a.none() = nb::none());
    bind(of_selections, doc);
  };
  bind_post(
      "write", post_blocks<true>, post_selections<true>,
      "Start copying local selections to remote ones of the same shapes, or the chosen blocks of "
      "one\n"
      "list to those of another.\n\n"
      "On GPU memory it starts after the earlier work of the current CUDA stream, or of `after`,\n"
      "unless `data_ready` says that there is none. With `stream`, that stream's later work also "
      "waits\n"
      "for it. After all the data, the target gets `notification`, and `signal` (offset, value) "
      "or\n"
      "(registration, offset, value) sets a 64-bit word. If you drop the result, the request "
      "still\n"
      "finishes, and a failure is logged.");
  bind_post("read", post_blocks<false>, post_selections<false>,
            "The same, from remote memory to local.");
  type.def("__getitem__", select_remote, "name"_a, "All of one of the peer's tensors.")
      .def(
          "__contains__",
          [](const RemoteEngine& self, const std::string& name) {
            return std::ranges::count(self.registrations(), name, &RemoteRegistration::name) != 0;
          },
          "name"_a);
  type.def_prop_ro("name", [](const RemoteEngine& self) { return to_text(self.name()); })
      .def_prop_ro("registrations", &RemoteEngine::registrations,
                   "The peer's, in the order in which it made them.")
      .def(
          "add",
          [](RemoteEngine& self, const nb::bytes& descriptor) {
            return self.add(bytes_of(descriptor));
          },
          "descriptor"_a,
          "Learn of one more registration, or of the whole present set from the engine's "
          "descriptor.")
      .def(
          "notify",
          [](const RemoteEngine& self, Typed<TextTag> text) {
            const auto bytes = to_notification(text.object, RemoteEngine::kLongestNotification);
            return PyBlockRequest(self.notify(bytes.value_or("")), {});
          },
          "text"_a, "Send a notification with no data.")
      .def(
          "wait_all", wait_all, "timeout"_a = nb::none(),
          "True once every request has ended, even those that were dropped; False after `timeout`.")
      .def_prop_ro(
          "connected",
          [](const RemoteEngine& self) { return self.status() == TransferStatus::done; },
          "It never reconnects. Call `connect` again.")
      .def("close", close_remote,
           "Cancel its requests, and return once none of them touches local memory.")
      .def("__enter__",
           [](nb::handle_t<RemoteEngine> self) {
             return nb::typed<nb::object, RemoteEngine>(nb::borrow(self));
           })
      .def("__exit__", exit_remote, nb::sig("def __exit__(self, *args: object) -> None"));
}

}  // namespace

void bind_blocks(nb::module_& module) {
  nb::class_<RemoteRegistration>(module, "RemoteRegistration", "A registration of a peer.")
      .def_ro("id", &RemoteRegistration::id)
      .def_prop_ro("name", [](const RemoteRegistration& self) { return to_text(self.name); })
      .def_ro("nbytes", &RemoteRegistration::size)
      .def_ro("read_only", &RemoteRegistration::read_only)
      .def_prop_ro("memory",
                   [](const RemoteRegistration& self) { return detail::name_of(self.kind); });

  nb::class_<PyBlockList>(module, "BlockList", "One side's blocks, numbered from 0.")
      .def("__init__", make_block_list, "registration"_a, "offset"_a, "nbytes"_a, "count"_a = 1,
           "stride"_a = 0,
           "`count` blocks of `nbytes`, `stride` bytes apart; by default with no gaps.\n\n"
           "Any argument may be a sequence, which gives such a run for each element.")
      .def("__len__", [](const PyBlockList& self) { return self.list.size(); });

  nb::class_<PyBlockRequest> request(
      module, "BlockRequest",
      "A request that has been posted. One that is refused or fails raises TransferError.");
  bind_await(request);
  request.def("_event_fd", &PyBlockRequest::event_fd)
      .def("wait", &PyBlockRequest::wait, "timeout"_a = nb::none(),
           "True once the data is in the destination's memory; False after `timeout` seconds.")
      .def("poll", &PyBlockRequest::poll, "The same, without waiting.")
      .def("cancel", &PyBlockRequest::cancel,
           "Leave out what has not started. Its blocks are in use until `wait` returns or raises.")
      .def_ro("_was_cancelled", &PyBlockRequest::was_cancelled)
      .def_prop_ro(
          "transport", [](const PyBlockRequest& self) { return self.get().transport(); },
          "That of its first block, once it is done.")
      .def_prop_ro(
          "reason", [](const PyBlockRequest& self) { return to_text(self.get().reason()); },
          "How the transport moved the data, and why better ones were passed over.");

  bind_remote_engine(module);
}

}  // namespace gpuwire::python
