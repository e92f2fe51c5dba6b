#pragma once

// The native side of gpuwire/_background.py. All of it needs the GIL, except the handler's calls.

#include <memory>

#include "gpuwire/transfer.h"
#include "module.h"

namespace gpuwire::python {

/// A handler that passes warnings to the `gpuwire` logger. It only queues them for a Python thread,
/// so the library's threads never wait for the GIL.
WarningHandler logging_handler();
/// Logs the warnings that are queued, on this thread.
void log_warnings();
void log_warning(std::string_view warning);

/// Keeps a registration that a frozen peer can still reach, and the owner of its memory, until that
/// peer has stopped.
void keep_until_confirmed(std::shared_ptr<Registration> registration,
                          std::shared_ptr<const void> owner);

/// Runs `call` with the module gpuwire._background, from a destructor. Returns false if it raised,
/// or if the interpreter is too far into its exit to run it.
bool call_background(const std::function<void(nb::handle module)>& call) noexcept;
/// Logs the TransferError that `check` raises, if it raises one.
void log_unseen_failure(const std::function<void()>& check) noexcept;

}  // namespace gpuwire::python
