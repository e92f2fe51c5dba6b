#pragma once

#include "gpuwire/transfer.h"
#include "module.h"

namespace gpuwire::python {

/// With escapes for bytes that are not UTF-8.
nb::str to_text(std::string_view text);
/// Raises one of Python's own exceptions.
[[noreturn]] void raise(PyObject* type, const std::string& message);
/// Raises TransferError.
[[noreturn]] void raise(TransferStatus status);
/// For a BlockRequest, whose reason() is the `cause`.
[[noreturn]] void raise_for_blocks(TransferStatus status, const std::string& cause);

}  // namespace gpuwire::python
