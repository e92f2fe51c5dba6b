#include "gpuwire/error.h"
#include "record/hdf5_file.h"

namespace gpuwire::detail {

std::unique_ptr<SampleFile> make_hdf5_file(const std::string& path,
                                           const std::function<void()>& /*make_room*/) {
  throw Error(Layer::config, "this build of gpuwire cannot write HDF5, as " + path + " asks for",
              "Write a .npy file, or install libhdf5-dev and build again.");
}

}  // namespace gpuwire::detail
