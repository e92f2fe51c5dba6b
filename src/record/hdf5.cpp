#include "record/hdf5.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <hdf5.h>

#include <numeric>

#include "base/posix.h"
#include "config/names.h"
#include "gpuwire/error.h"

namespace gpuwire::detail::hdf5 {
namespace {

void* find_symbol(const char* name) {
  static const char* const chosen = std::getenv("GPUWIRE_HDF5_LIBRARY");
  static const char* const path = chosen != nullptr ? chosen : GPUWIRE_HDF5_LIBRARY;
  static void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (void* const symbol = library != nullptr ? dlsym(library, name) : nullptr) return symbol;
  throw Error(Layer::system,
              fmt::format("HDF5 output needs {}, which {}", path,
                          library != nullptr ? "is too old" : "cannot be loaded"),
              "Install libhdf5 1.10.3 or later. If its file has another name, set "
              "GPUWIRE_HDF5_LIBRARY to that.");
}

/// The library's function of that name.
#define HDF5(function)                                                                         \
  ([] {                                                                                        \
    static const auto found = reinterpret_cast<decltype(&(function))>(find_symbol(#function)); \
    return found;                                                                              \
  }())

/// One of the ids that the library's macros stand for.
hid_t predefined(const std::string& name) {
  return *static_cast<const hid_t*>(find_symbol((name + "_g").c_str()));
}

void require(std::int64_t result) {
  if (result >= 0) return;
  throw Error(Layer::system, "libhdf5 cannot write the file: " + describe_errno(),
              "Check the folder, and the room on its disk.");
}

Object copy_type(const std::string& name) {
  return Object(HDF5(H5Tcopy)(predefined(name)));
}

Object make_space(const std::vector<hsize_t>& shape, const hsize_t* most = nullptr) {
  return Object(HDF5(H5Screate_simple)(static_cast<int>(shape.size()), shape.data(), most));
}

void write_attribute(const Object& object, const char* name, const Object& type,
                     const Object& space, const void* value) {
  const Object attribute(
      HDF5(H5Acreate2)(object.get(), name, type.get(), space.get(), H5P_DEFAULT, H5P_DEFAULT));
  require(HDF5(H5Awrite)(attribute.get(), type.get(), value));
}

std::vector<hsize_t> shape_of(const std::vector<std::size_t>& entry, std::uint64_t entries) {
  std::vector<hsize_t> shape(entry.begin(), entry.end());
  shape[0] *= entries;
  return shape;
}

std::vector<hsize_t> start_of(const std::vector<std::size_t>& entry, std::uint64_t entries) {
  std::vector<hsize_t> start(entry.size());
  start[0] = entry[0] * entries;
  return start;
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  static std::recursive_mutex mutex;
  std::unique_lock held(mutex);
  // Its handler at exit crashes on a file that could not be closed.
  HDF5(H5dont_atexit)();
  require(HDF5(H5open)());
  HDF5(H5Eset_auto2)(H5E_DEFAULT, nullptr, nullptr);
  return held;
}

Object::Object(std::int64_t id) : id_(id) {
  require(id);
}

Object& Object::operator=(Object&& other) noexcept {
  std::swap(id_, other.id_);
  return *this;
}

Object::~Object() {
  if (id_ >= 0) HDF5(H5Idec_ref)(id_);
}

Object create_file(const std::string& path) {
  constexpr unsigned kExclusive = 4;  // H5F_ACC_EXCL, whose macro calls the library.
  const Object access(HDF5(H5Pcreate)(predefined("H5P_CLS_FILE_ACCESS_ID")));
  require(HDF5(H5Pset_libver_bounds)(access.get(), H5F_LIBVER_V110, H5F_LIBVER_V110));
  require(HDF5(H5Pset_alignment)(access.get(), 64 << 10, 4096));
  return Object(HDF5(H5Fcreate)(path.c_str(), kExclusive, H5P_DEFAULT, access.get()));
}

void start_sharing(const Object& file) {
  require(HDF5(H5Fstart_swmr_write)(file.get()));
}

void flush(const Object& file) {
  require(HDF5(H5Fflush)(file.get(), H5F_SCOPE_LOCAL));
}

Object create_group(const Object& parent, const char* name, const char* nexus_class) {
  Object group(HDF5(H5Gcreate2)(parent.get(), name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  set_attribute(group, "NX_class", nexus_class);
  return group;
}

void set_attribute(const Object& object, const char* name, const std::string& text) {
  const Object type = copy_type("H5T_C_S1");
  require(HDF5(H5Tset_size)(type.get(), H5T_VARIABLE));
  require(HDF5(H5Tset_cset)(type.get(), H5T_CSET_UTF8));
  const char* const value = text.c_str();
  write_attribute(object, name, type, Object(HDF5(H5Screate)(H5S_SCALAR)),
                  static_cast<const void*>(&value));
}

void set_attribute(const Object& object, const char* name, std::span<const std::size_t> numbers) {
  write_attribute(object, name, int64_type(), make_space({numbers.size()}), numbers.data());
}

Object number_type(SampleType type) {
  if (type == SampleType::fp16) {
    Object half = copy_type("H5T_IEEE_F32LE");
    require(HDF5(H5Tset_fields)(half.get(), 15, 10, 5, 0, 10));
    require(HDF5(H5Tset_size)(half.get(), 2));
    require(HDF5(H5Tset_ebias)(half.get(), 15));
    return half;
  }
  const char* const kind = type == SampleType::bf16 || kind_of(type) == SampleKind::unsigned_integer
                               ? "STD_U"
                           : kind_of(type) == SampleKind::floating ? "IEEE_F"
                                                                   : "STD_I";
  return copy_type(fmt::format("H5T_{}{}LE", kind, bits_of(type)));
}

Object complex_type(SampleType type) {
  const std::size_t bytes = bits_of(type) / 8;
  Object pair(HDF5(H5Tcreate)(H5T_COMPOUND, 2 * bytes));
  require(HDF5(H5Tinsert)(pair.get(), "r", 0, number_type(type).get()));
  require(HDF5(H5Tinsert)(pair.get(), "i", bytes, number_type(type).get()));
  return pair;
}

Object int64_type() {
  return copy_type("H5T_STD_I64LE");
}

Object bool_type() {
  Object type(HDF5(H5Tenum_create)(predefined("H5T_STD_I8LE")));
  for (const std::int8_t value : {0, 1})
    require(HDF5(H5Tenum_insert)(type.get(), value != 0 ? "TRUE" : "FALSE", &value));
  return type;
}

Dataset::Dataset(const Object& group, const char* name, Object type,
                 const std::vector<std::size_t>& entry_shape, std::size_t entries_in_chunk)
    : type_(std::move(type)),
      entry_shape_(entry_shape),
      entry_bytes_(std::accumulate(entry_shape.begin(), entry_shape.end(),
                                   HDF5(H5Tget_size)(type_.get()), std::multiplies())) {
  std::vector<hsize_t> most = shape_of(entry_shape, 1);
  most[0] = H5S_UNLIMITED;
  const Object creation(HDF5(H5Pcreate)(predefined("H5P_CLS_DATASET_CREATE_ID")));
  require(HDF5(H5Pset_chunk)(creation.get(), static_cast<int>(most.size()),
                             shape_of(entry_shape, entries_in_chunk).data()));
  dataset_ = Object(HDF5(H5Dcreate2)(group.get(), name, type_.get(),
                                     make_space(shape_of(entry_shape, 0), most.data()).get(),
                                     H5P_DEFAULT, creation.get(), H5P_DEFAULT));
}

void Dataset::grow(std::uint64_t entries) {
  require(HDF5(H5Dset_extent)(dataset_.get(), shape_of(entry_shape_, entries_ + entries).data()));
  entries_ += entries;
}

void Dataset::skip(std::uint64_t entries) {
  write_pending();
  grow(entries);
}

void Dataset::write_chunk(std::span<const std::byte> entry) {
  grow(1);
  require(HDF5(H5Dwrite_chunk)(dataset_.get(), H5P_DEFAULT, 0,
                               start_of(entry_shape_, entries_ - 1).data(), entry.size(),
                               entry.data()));
}

void Dataset::write_pending() {
  const std::uint64_t entries = pending_.size() / entry_bytes_;
  if (entries == 0) return;
  grow(entries);
  const std::vector<hsize_t> shape = shape_of(entry_shape_, entries);
  const Object in_file(HDF5(H5Dget_space)(dataset_.get()));
  require(HDF5(H5Sselect_hyperslab)(in_file.get(), H5S_SELECT_SET,
                                    start_of(entry_shape_, entries_ - entries).data(), nullptr,
                                    shape.data(), nullptr));
  require(HDF5(H5Dwrite)(dataset_.get(), type_.get(), make_space(shape).get(), in_file.get(),
                         H5P_DEFAULT, std::exchange(pending_, {}).data()));
}

void Dataset::flush() {
  write_pending();
  require(HDF5(H5Dflush)(dataset_.get()));
}

}  // namespace gpuwire::detail::hdf5
