#pragma once

#include <functional>

#include "record/sample_file.h"

namespace gpuwire::detail {

/// An HDF5 file in NeXus's layout. Others read it while it grows, so it has its name from the first
/// batch on. `make_room` is called just before that. Throws Error.
std::unique_ptr<SampleFile> make_hdf5_file(const std::string& path,
                                           const std::function<void()>& make_room);

}  // namespace gpuwire::detail
