#include <utility>

#include "arguments.h"
#include "gpuwire/transfer.h"
#include "waiting.h"

namespace gpuwire::python {
namespace {

using CountsArgument = Typed<CountsTag>;
using SignalArgument = std::optional<std::pair<std::uint64_t, std::uint64_t>>;

class PyRequest {
 public:
  PyRequest(const Session& session, std::size_t max_pieces)
      : request_(session.request(max_pieces)), max_pieces_(max_pieces) {
    pieces_.reserve(max_pieces);
  }
  PyRequest(const PyRequest&) = delete;
  PyRequest& operator=(const PyRequest&) = delete;
  ~PyRequest() {
    if (request_.poll() != TransferStatus::pending) return;
    const WithoutGil unlocked;
    request_.wait();
  }

  bool submit(bool writes, const Counts& local, const Counts& remote, const Counts& sizes,
              nb::handle stream, nb::handle notification, const SignalArgument& signal) {
    // Below this, a copy within the call is over before another thread could use the GIL.
    constexpr std::uint64_t kLongCopy = 16384;
    const ExclusiveUse turn(in_use_);
    const std::uint64_t bytes = set_pieces(local, remote, sizes);
    std::optional<UserStream> user = to_stream(stream);
    RequestOptions options{.notification = to_notification(notification, Notification::kLongest)};
    if (user) options.stream = user->handle;
    if (signal) options.signal = Signal{signal->first, signal->second};

    std::optional<WithoutGil> unlocked;
    if (bytes >= kLongCopy) unlocked.emplace();
    const TransferStatus status =
        writes ? request_.write(pieces_, options) : request_.read(pieces_, options);
    unlocked.reset();
    const bool done = check(status);
    stream_ = std::move(user);
    return done;
  }

  bool wait(Timeout timeout) {
    const ExclusiveUse turn(in_use_);
    TransferStatus status = TransferStatus::pending;
    wait_for(timeout, [&](Duration slice) {
      status = request_.wait(slice);
      return status != TransferStatus::pending;
    });
    return check(status);
  }

  bool poll() {
    const ExclusiveUse turn(in_use_);
    return check(request_.poll());
  }

  /// From any thread, also while another waits.
  void cancel() { request_.cancel(); }

 private:
  /// The GIL does not keep a second thread out, since calls release it.
  class ExclusiveUse {
   public:
    explicit ExclusiveUse(bool& in_use) : in_use_(in_use) {
      if (std::exchange(in_use, true))
        raise(PyExc_RuntimeError, "another thread is using the request");
    }
    ExclusiveUse(const ExclusiveUse&) = delete;
    ExclusiveUse& operator=(const ExclusiveUse&) = delete;
    ~ExclusiveUse() { in_use_ = false; }

   private:
    bool& in_use_;
  };

  static bool check(TransferStatus status) {
    if (status != TransferStatus::done && status != TransferStatus::pending) raise(status);
    return status == TransferStatus::done;
  }

  /// Returns their bytes.
  std::uint64_t set_pieces(const Counts& local, const Counts& remote, const Counts& sizes) {
    const std::size_t count =
        local.size().value_or(remote.size().value_or(sizes.size().value_or(1)));
    if (remote.size().value_or(count) != count || sizes.size().value_or(count) != count)
      raise(PyExc_ValueError, "local_offset, remote_offset and nbytes differ in length");
    if (count > max_pieces_) {
      raise(PyExc_ValueError,
            fmt::format("{} pieces need a request with max_pieces above {}", count, max_pieces_));
    }
    pieces_.resize(count);
    std::uint64_t bytes = 0;
    for (std::size_t i = 0; i < count; ++i) {
      pieces_[i] = {local[i], remote[i], sizes[i]};
      bytes += pieces_[i].bytes;
    }
    return bytes;
  }

  std::optional<UserStream> stream_;
  Request request_;
  std::size_t max_pieces_;
  std::vector<Piece> pieces_;
  bool in_use_ = false;
};

}  // namespace

void bind_requests(nb::module_& module) {
  nb::class_<PyRequest>(
      module, "Request",
      "One transfer at a time, as often as you like. One that is refused or fails "
      "raises TransferError.")
      .def(
          "write",
          [](PyRequest& self, CountsArgument local, CountsArgument remote, CountsArgument sizes,
             StreamArgument stream, Typed<TextTag> notification, const SignalArgument& signal) {
            return self.submit(true, {local.object, "local_offset"},
                               {remote.object, "remote_offset"}, {sizes.object, "nbytes"},
                               stream.object, notification.object, signal);
          },
          "local_offset"_a, "remote_offset"_a, "nbytes"_a, nb::kw_only(),
          "stream"_a.none() = nb::none(), "notification"_a.none() = nb::none(),
          "signal"_a = nb::none(),
          "Start copying local memory to remote. Arrays give a piece for each element.\n\n"
          "True means that it is done already, and needs no `wait`.\n"
          "It starts after the earlier work of `stream`, whose later work waits for it. After the\n"
          "data, the target gets `notification`, and `signal` (offset, value) sets a 64-bit word.")
      .def(
          "read",
          [](PyRequest& self, CountsArgument local, CountsArgument remote, CountsArgument sizes,
             StreamArgument stream, Typed<TextTag> notification) {
            return self.submit(false, {local.object, "local_offset"},
                               {remote.object, "remote_offset"}, {sizes.object, "nbytes"},
                               stream.object, notification.object, {});
          },
          "local_offset"_a, "remote_offset"_a, "nbytes"_a, nb::kw_only(),
          "stream"_a.none() = nb::none(), "notification"_a.none() = nb::none(),
          "The same, from remote memory to local.")
      .def("wait", &PyRequest::wait, "timeout"_a = nb::none(),
           "True once the data is in the destination's memory; False after `timeout` seconds.")
      .def("poll", &PyRequest::poll, "The same, without waiting.")
      .def("cancel", &PyRequest::cancel,
           "Leave out what has not started. Its memory is in use until `wait` returns or raises.");

  nb::class_<Session>(module, "Session", "A local and a remote registration, connected.")
      .def(
          "request",
          [](const Session& self, std::size_t max_pieces) {
            return new PyRequest(self, max_pieces);
          },
          "max_pieces"_a = 1, nb::keep_alive<0, 1>(),
          "Make one for each transfer that is to be in flight at once.")
      .def_prop_ro("remote_nbytes", &Session::remote_size)
      .def_prop_ro("remote_memory",
                   [](const Session& self) { return detail::name_of(self.remote_kind()); })
      .def_prop_ro("transport", &Session::transport)
      .def_prop_ro(
          "reason", [](const Session& self) { return to_text(self.reason()); },
          "How the transport moves the data, and why better ones were passed over.");
}

}  // namespace gpuwire::python
