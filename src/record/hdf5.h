#pragma once

// The parts of libhdf5 that gpuwire uses. The library is loaded on first use. Failures throw Error.

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gpuwire/config.h"

namespace gpuwire::detail::hdf5 {

/// Loads the library. Hold the result for every other call and destructor, since not every build
/// of libhdf5 is thread-safe.
std::unique_lock<std::recursive_mutex> lock();

/// An open file, group, dataset, type or the like.
class Object {
 public:
  Object() = default;
  /// Takes what a call has returned, and throws if that is a failure.
  explicit Object(std::int64_t id);
  Object(Object&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Object& operator=(Object&& other) noexcept;
  ~Object();

  explicit operator bool() const { return id_ >= 0; }
  std::int64_t get() const { return id_; }

 private:
  std::int64_t id_ = -1;
};

Object create_file(const std::string& path);
/// From now on others may read the file, and no object may be added.
void start_sharing(const Object& file);
void flush(const Object& file);
Object create_group(const Object& parent, const char* name, const char* nexus_class);
void set_attribute(const Object& object, const char* name, const std::string& text);
void set_attribute(const Object& object, const char* name, std::span<const std::size_t> numbers);

// Types as h5py knows them. bf16 is stored as its bits.
Object number_type(SampleType type);
Object complex_type(SampleType type);
Object int64_type();
Object bool_type();

/// A dataset that grows by entries of one shape along its first axis.
class Dataset {
 public:
  Dataset(const Object& group, const char* name, Object type,
          const std::vector<std::size_t>& entry_shape, std::size_t entries_in_chunk);

  const Object& object() const { return dataset_; }
  /// Adds entries of zeros, which take no room.
  void skip(std::uint64_t entries);
  /// Copies an entry. It reaches the file with the next flush().
  void add(std::span<const std::byte> entry) {
    pending_.insert(pending_.end(), entry.begin(), entry.end());
  }
  /// Writes an entry that is a whole chunk, at once and with no copy.
  void write_chunk(std::span<const std::byte> entry);
  std::size_t pending_bytes() const { return pending_.size(); }
  void flush();

 private:
  void write_pending();
  void grow(std::uint64_t entries);

  Object type_;
  Object dataset_;
  std::vector<std::size_t> entry_shape_;
  std::size_t entry_bytes_;
  std::uint64_t entries_ = 0;
  std::vector<std::byte> pending_;
};

}  // namespace gpuwire::detail::hdf5
