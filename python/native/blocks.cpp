// RemoteEngine, and the lists and requests that it uses.

#include <numeric>

#include "background.h"
#include "current_streams.h"
#include "gpuwire/remote_engine.h"
#include "transfer.h"
#include "waiting.h"

namespace gpuwire::python {
namespace {

struct RegistrationsTag {
  static constexpr auto kName = nb::detail::const_name(
      "Registration | RemoteRegistration | collections.abc.Sequence[Registration] | "
      "collections.abc.Sequence[RemoteRegistration]");
};

struct PyBlockList {
  PyBlockList(std::span<const Blocks> runs, nb::tuple given)
      : list(runs), registrations(std::move(given)) {
    for (const nb::handle each : registrations) {
      const bool is_local = nb::isinstance<PyRegistration>(each);
      const auto gpu = is_local ? nb::cast<const PyRegistration&>(each).device() : std::nullopt;
      has_host_memory |= !gpu;
      if (gpu && std::ranges::count(gpus, *gpu) == 0) gpus.push_back(*gpu);
    }
  }

  BlockList list;
  nb::tuple registrations;  ///< Kept alive.
  std::vector<int> gpus;    ///< Of the local registrations in device memory.
  bool has_host_memory = false;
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

  const BlockRequest& get() const { return request_; }

  bool was_cancelled = false;

 private:
  nb::object local_;
  BlockRequest request_;
  bool is_outcome_seen_ = false;
  bool is_dropped_ = false;  ///< The program has let go of it, and the thread has it.
};

template <bool kIsWrite>
PyBlockRequest post(const RemoteEngine& self, nb::handle_t<PyBlockList> local,
                    const PyBlockList& remote, Typed<CountsTag> local_indices,
                    Typed<CountsTag> remote_indices, StreamArgument after, bool data_ready,
                    Typed<TextTag> notification) {
  const auto& own_side = nb::cast<const PyBlockList&>(local);
  const BlockList& own_list = own_side.list;
  const Indices own_indices(local_indices.object, own_list, "local_indices");
  const Indices their_indices(remote_indices.object, remote.list, "remote_indices");
  const BlockSelection own{own_list, own_indices.indices};
  const BlockSelection theirs{remote.list, their_indices.indices};
  BlockRequestOptions options{
      .data_ready = data_ready,
      .notification = to_notification(notification.object, RemoteEngine::kLongestNotification)};
  std::optional<UserStream> stream = to_stream(after.object);
  if (!stream && !data_ready) {
    stream = follow_current_streams(own_side.gpus,
                                    own_side.gpus.size() == 1 && !own_side.has_host_memory);
  }
  if (stream) options.after = stream->handle;
  return {kIsWrite ? self.write(own, theirs, options) : self.read(own, theirs, options),
          nb::borrow(local)};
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
  nb::class_<RemoteEngine> type(module, "RemoteEngine",
                                "A connection to another engine. No call waits for the peer.");
  const auto bind_post = [&](const char* name, auto function, const char* doc) {
    type.def(name, function, "local"_a, "remote"_a, "local_indices"_a.none() = nb::none(),
             "remote_indices"_a.none() = nb::none(), nb::kw_only(), "after"_a.none() = nb::none(),
             "data_ready"_a = false, "notification"_a.none() = nb::none(), doc);
  };
  bind_post(
      "write", post<true>,
      "Start copying the chosen local blocks to the chosen remote ones; by default all.\n\n"
      "On GPU memory it starts after the earlier work of the current CUDA stream, or of `after`,\n"
      "unless `data_ready` says that there is none. The target gets `notification` after all the\n"
      "data. If you drop the result, the request still finishes, and a failure is logged.");
  bind_post("read", post<false>, "The same, from remote blocks to local ones.");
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

  nb::class_<PyBlockRequest>(
      module, "BlockRequest",
      "A request that has been posted. One that is refused or fails raises TransferError.")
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
