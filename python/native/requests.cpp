#include <utility>

#include "arguments.h"
#include "background.h"
#include "current_streams.h"
#include "transfer.h"
#include "waiting.h"

namespace gpuwire::python {
namespace {

using CountsArgument = Typed<CountsTag>;
using SignalArgument = std::optional<std::pair<std::uint64_t, std::uint64_t>>;

/// The arguments that order a request with CUDA streams.
struct StreamOrder {
  nb::handle stream;
  nb::handle after;
  bool data_ready;
};

class PyRequest {
 public:
  PyRequest(const PySession& session, std::size_t max_pieces)
      : request_(session.session.request(max_pieces)), gpu_(session.gpu), max_pieces_(max_pieces) {
    pieces_.reserve(max_pieces);
  }
  PyRequest(const PyRequest&) = delete;
  PyRequest& operator=(const PyRequest&) = delete;
  ~PyRequest() {
    if (request_.poll() == TransferStatus::pending) {
      const WithoutGil unlocked;
      request_.wait();
    }
    log_if_failed_unseen();
  }

  bool submit(bool writes, const Counts& local, const Counts& remote, const Counts& sizes,
              const StreamOrder& order, nb::handle notification, const SignalArgument& signal) {
    // Below this, a copy within the call is over before another thread could use the GIL.
    constexpr std::uint64_t kLongCopy = 16384;
    const ExclusiveUse turn(in_use_);
    const std::uint64_t bytes = set_pieces(local, remote, sizes);
    std::optional<UserStream> user = to_stream(order.stream);
    std::optional<UserStream> after = to_stream(order.after);
    if (gpu_ && !user && !after && !order.data_ready)
      after = follow_current_streams({&*gpu_, 1}, true);
    RequestOptions options{.data_ready = order.data_ready,
                           .notification = to_notification(notification, Notification::kLongest)};
    if (user) options.stream = user->handle;
    if (after) options.after = after->handle;
    if (signal) options.signal = Signal{signal->first, signal->second};

    log_if_failed_unseen();
    std::optional<WithoutGil> unlocked;
    if (bytes >= kLongCopy) unlocked.emplace();
    const TransferStatus status =
        writes ? request_.write(pieces_, options) : request_.read(pieces_, options);
    unlocked.reset();
    if (status == TransferStatus::busy) raise(status);
    was_cancelled_ = false;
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

  int event_fd() {
    const ExclusiveUse turn(in_use_);
    return request_.event_fd();
  }

  /// From any thread, also while another waits.
  void cancel() {
    was_cancelled_ = true;
    request_.cancel();
  }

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

  void log_if_failed_unseen() {
    if (is_outcome_seen_ || was_cancelled_) return;
    const TransferStatus status = request_.poll();
    if (status != TransferStatus::done && status != TransferStatus::pending &&
        status != TransferStatus::forked)
      log_unseen_failure([&] { check(status); });
  }

  bool check(TransferStatus status) {
    is_outcome_seen_ = status != TransferStatus::pending;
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
  std::optional<int> gpu_;
  std::size_t max_pieces_;
  std::vector<Piece> pieces_;
  bool in_use_ = false;
  bool is_outcome_seen_ = true;
  bool was_cancelled_ = false;
};

}  // namespace

void bind_requests(nb::module_& module) {
  nb::class_<PyRequest> request(
      module, "Request",
      "One transfer at a time, as often as you like. One that is refused or fails "
      "raises TransferError.");
  bind_await(request);
  request.def("_event_fd", &PyRequest::event_fd)
      .def(
          "write",
          [](PyRequest& self, CountsArgument local, CountsArgument remote, CountsArgument sizes,
             StreamArgument stream, StreamArgument after, bool data_ready,
             Typed<TextTag> notification, const SignalArgument& signal) {
            return self.submit(true, {local.object, "local_offset"},
                               {remote.object, "remote_offset"}, {sizes.object, "nbytes"},
                               {stream.object, after.object, data_ready}, notification.object,
                               signal);
          },
          "local_offset"_a, "remote_offset"_a, "nbytes"_a, nb::kw_only(),
          "stream"_a.none() = nb::none(), "after"_a.none() = nb::none(), "data_ready"_a = false,
          "notification"_a.none() = nb::none(), "signal"_a = nb::none(),
          "Start copying local memory to remote. Arrays give a piece for each element.\n\n"
          "True means that it is done already, and needs no `wait`.\n"
          "On GPU memory it starts after the earlier work of the current CUDA stream, or of "
          "`after`,\n"
          "unless `data_ready` says that there is none. With `stream`, that stream's later work "
          "also\n"
          "waits for it. After the data, the target gets `notification`, and `signal` (offset, "
          "value)\n"
          "sets a 64-bit word.")
      .def(
          "read",
          [](PyRequest& self, CountsArgument local, CountsArgument remote, CountsArgument sizes,
             StreamArgument stream, StreamArgument after, bool data_ready,
             Typed<TextTag> notification) {
            return self.submit(false, {local.object, "local_offset"},
                               {remote.object, "remote_offset"}, {sizes.object, "nbytes"},
                               {stream.object, after.object, data_ready}, notification.object, {});
          },
          "local_offset"_a, "remote_offset"_a, "nbytes"_a, nb::kw_only(),
          "stream"_a.none() = nb::none(), "after"_a.none() = nb::none(), "data_ready"_a = false,
          "notification"_a.none() = nb::none(), "The same, from remote memory to local.")
      .def("wait", &PyRequest::wait, "timeout"_a = nb::none(),
           "True once the data is in the destination's memory; False after `timeout` seconds.")
      .def("poll", &PyRequest::poll, "The same, without waiting.")
      .def("cancel", &PyRequest::cancel,
           "Leave out what has not started. Its memory is in use until `wait` returns or raises.");

  nb::class_<PySession>(module, "Session", "A local and a remote registration, connected.")
      .def(
          "request",
          [](const PySession& self, std::size_t max_pieces) {
            return new PyRequest(self, max_pieces);
          },
          "max_pieces"_a = 1, nb::keep_alive<0, 1>(),
          "Make one for each transfer that is to be in flight at once.")
      .def_prop_ro("remote_nbytes",
                   [](const PySession& self) { return self.session.remote_size(); })
      .def_prop_ro(
          "remote_memory",
          [](const PySession& self) { return detail::name_of(self.session.remote_kind()); })
      .def_prop_ro("transport", [](const PySession& self) { return self.session.transport(); })
      .def_prop_ro(
          "reason", [](const PySession& self) { return to_text(self.session.reason()); },
          "How the transport moves the data, and why better ones were passed over.");
}

}  // namespace gpuwire::python
