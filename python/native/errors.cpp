#include "errors.h"

#include "base/fork.h"
#include "gpuwire/error.h"

namespace gpuwire::python {
namespace {

template <class... More>
void set_error(const char* name, const Error& error, const More&... more) {
  const nb::object type = nb::module_::import_("gpuwire._errors").attr(name);
  const nb::object exception =
      type(to_string(error.layer()), to_text(error.what()), to_text(error.advice()), more...);
  PyErr_SetObject(type.ptr(), exception.ptr());
}

Error explain(TransferStatus status) {
  constexpr const char* kReopen =
      "Open the session again, or connect again, and make new requests.";
  switch (status) {
    case TransferStatus::out_of_range:
      return {Layer::config, "a piece or the signal lies outside its registration",
              "Offsets and sizes count bytes. A signal's address is a multiple of 8."};
    case TransferStatus::invalid:
      return {Layer::config, "the request is invalid",
              "Give `stream` or `after`, not both, and only with GPU or pinned memory. Only a "
              "write can signal."};
    case TransferStatus::busy:
      return {Layer::config, "the request is still pending", "Wait for it, or make another."};
    case TransferStatus::stale:
      return {Layer::connection, "one of the two registrations has ended",
              "Register the memory again, and open a new session."};
    case TransferStatus::peer_lost:
      return {Layer::connection, "the peer died, froze or became unreachable", kReopen};
    case TransferStatus::timed_out:
      return {Layer::connection, "the request took longer than request_timeout", kReopen};
    case TransferStatus::queue_full:
      return {Layer::connection, "64 MiB of notifications are waiting for the peer to take them",
              "Have the peer call next_notification(), and post the request again."};
    case TransferStatus::cancelled:
      return {Layer::connection, "the request was cancelled",
              "Any part of its destination may have been written."};
    case TransferStatus::read_only:
      return {Layer::config, "the destination is a read-only registration",
              "Register writable memory, without read_only."};
    case TransferStatus::forked:
      return detail::inherited_error();
    default:
      return {Layer::system, "the GPU, the NIC or the system refused a copy", kReopen};
  }
}

/// Where a BlockRequest needs other advice than a Session's request.
std::string advise_on_blocks(TransferStatus status) {
  switch (status) {
    case TransferStatus::out_of_range:
      return "Check the indices, and each BlockList. Its offsets, sizes and strides count bytes.";
    case TransferStatus::invalid:
      return "The two sides need the same shapes and types, or blocks of the same sizes. A stream "
             "needs GPU or pinned memory.";
    case TransferStatus::stale:
      return "Give the local list first. If the peer has registered memory since you connected, "
             "pass its new descriptor to add().";
    default:
      return explain(status).advice();
  }
}

}  // namespace

nb::str to_text(std::string_view text) {
  PyObject* const decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

void raise(PyObject* type, const std::string& message) {
  PyErr_SetObject(type, to_text(message).ptr());
  throw nb::python_error();
}

void raise(TransferStatus status) {
  set_error("TransferError", explain(status), to_string(status));
  throw nb::python_error();
}

void raise_for_blocks(TransferStatus status, const std::string& cause) {
  const Error usual = explain(status);
  set_error("TransferError",
            Error(usual.layer(), cause.empty() ? usual.what() : cause, advise_on_blocks(status)),
            to_string(status));
  throw nb::python_error();
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_error("Error", error);
    }
  });
}

}  // namespace gpuwire::python
