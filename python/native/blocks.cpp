// RemoteEngine, and the lists and requests that it uses.

#include <numeric>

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
  BlockList list;
  nb::tuple registrations;  ///< Kept alive.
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
  new (self) PyBlockList{BlockList(runs), std::move(registrations)};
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

struct PyBlockRequest {
  bool check(TransferStatus status) const {
    if (status != TransferStatus::done && status != TransferStatus::pending)
      raise_for_blocks(status, request.reason());
    return status == TransferStatus::done;
  }

  bool wait(Timeout timeout) const {
    wait_for(timeout,
             [&](Duration slice) { return request.wait(slice) != TransferStatus::pending; });
    return check(request.poll());
  }

  nb::object local;  ///< Keeps its registrations.
  BlockRequest request;
};

template <bool kIsWrite>
PyBlockRequest post(const RemoteEngine& self, nb::handle_t<PyBlockList> local,
                    const PyBlockList& remote, Typed<CountsTag> local_indices,
                    Typed<CountsTag> remote_indices, StreamArgument after,
                    Typed<TextTag> notification) {
  const BlockList& own_list = nb::cast<const PyBlockList&>(local).list;
  const Indices own_indices(local_indices.object, own_list, "local_indices");
  const Indices their_indices(remote_indices.object, remote.list, "remote_indices");
  const BlockSelection own{own_list, own_indices.indices};
  const BlockSelection theirs{remote.list, their_indices.indices};
  BlockRequestOptions options{
      .notification = to_notification(notification.object, RemoteEngine::kLongestNotification)};
  const std::optional<UserStream> stream = to_stream(after.object);
  if (stream) options.after = stream->handle;
  PyBlockRequest posted{nb::borrow(local), kIsWrite ? self.write(own, theirs, options)
                                                    : self.read(own, theirs, options)};
  posted.check(posted.request.poll());
  return posted;
}

void close_remote(RemoteEngine& self) {
  const WithoutGil unlocked;
  self.close();
}

void bind_remote_engine(nb::module_& module) {
  nb::class_<RemoteEngine> type(module, "RemoteEngine",
                                "A connection to another engine. No call waits for the peer.");
  const auto bind_post = [&](const char* name, auto function, const char* doc) {
    type.def(name, function, "local"_a, "remote"_a, "local_indices"_a.none() = nb::none(),
             "remote_indices"_a.none() = nb::none(), nb::kw_only(), "after"_a.none() = nb::none(),
             "notification"_a.none() = nb::none(), doc);
  };
  bind_post("write", post<true>,
            "Start copying the chosen local blocks to the chosen remote ones; by default all.\n\n"
            "It starts after the earlier work of the CUDA stream `after`. The target gets\n"
            "`notification` after all the data. Keep the result: dropping it cancels the request.");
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
            const auto letters = to_notification(text.object, RemoteEngine::kLongestNotification);
            PyBlockRequest posted{{}, self.notify(letters.value_or(""))};
            posted.check(posted.request.poll());
            return posted;
          },
          "text"_a, "Send a notification with no data. It goes even if the result is dropped.")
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
      .def(
          "__exit__", [](RemoteEngine& self, const nb::args&) { close_remote(self); },
          nb::sig("def __exit__(self, *args: object) -> None"));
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
      .def(
          "poll", [](const PyBlockRequest& self) { return self.check(self.request.poll()); },
          "The same, without waiting.")
      .def(
          "cancel", [](PyBlockRequest& self) { self.request.cancel(); },
          "Leave out what has not started. Its blocks are in use until `wait` returns or raises.")
      .def_prop_ro(
          "transport", [](const PyBlockRequest& self) { return self.request.transport(); },
          "That of its first block, once it is done.")
      .def_prop_ro(
          "reason", [](const PyBlockRequest& self) { return to_text(self.request.reason()); },
          "How the transport moved the data, and why better ones were passed over.");

  bind_remote_engine(module);
}

}  // namespace gpuwire::python
