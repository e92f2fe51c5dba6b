#include "arguments.h"

#include <bit>
#include <cstring>

namespace gpuwire::python {
namespace {

std::string name_of_type(nb::handle object) {
  return nb::type_name(object.type()).c_str();
}

/// CuPy destroys a stream with its object, and DLPack passes only the handle.
nb::object find_cupy_stream(std::uintptr_t handle) {
  PyObject* const cupy = PyDict_GetItemString(PyImport_GetModuleDict(), "cupy.cuda");
  if (cupy == nullptr) return {};
  nb::object current = nb::handle(cupy).attr("get_current_stream")();
  return nb::cast<std::uintptr_t>(current.attr("ptr")) == handle ? current : nb::object();
}

/// Whether the elements fill one stretch of memory, in whatever order of axes.
template <class Stride, class Length>
bool is_dense(std::size_t dimensions, std::int64_t element, Stride stride_of, Length length_of) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t i = 0; i < dimensions; ++i) {
    if (length_of(i) > 1) axes.emplace_back(stride_of(i), length_of(i));
  }
  std::sort(axes.begin(), axes.end());
  std::int64_t expected = element;
  for (const auto& [stride, length] : axes) {
    if (stride != expected) return false;
    expected *= length;
  }
  return true;
}

template <class T>
std::uint64_t load(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

/// A type that DLPack has no name for, such as a record or another byte order, is opaque.
DataType type_of_buffer(nb::handle array, Py_ssize_t item_bytes) {
  BufferView typed;
  std::string_view format;
  if (typed.open(array, PyBUF_RECORDS_RO)) format = typed->format != nullptr ? typed->format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const auto bits = static_cast<std::uint8_t>(item_bytes * 8);
  if (format == "Zf" || format == "Zd") return {DataType::kComplex, bits};
  for (const auto& [letters, code] : {std::pair("bhilqn", DataType::kInt),
                                      {"BHILQNc", DataType::kUInt},
                                      {"efd", DataType::kFloat},
                                      {"?", DataType::kBool}}) {
    if (format.size() == 1 && format.find_first_of(letters) == 0) return {code, bits};
  }
  return {DataType::kOpaque, 8, static_cast<std::uint16_t>(item_bytes)};
}

}  // namespace

std::optional<UserStream> to_stream(nb::handle stream) {
  constexpr std::uintptr_t kLegacy = 1;
  constexpr std::uintptr_t kLeastAddress = 4096;
  if (stream.is_none()) return std::nullopt;
  nb::object number = nb::borrow(stream);
  if (nb::hasattr(stream, "__cuda_stream__")) {
    const nb::object protocol = stream.attr("__cuda_stream__");
    number = (PyCallable_Check(protocol.ptr()) != 0 ? protocol() : protocol)[1];
  } else if (nb::hasattr(stream, "cuda_stream")) {
    number = stream.attr("cuda_stream");
  } else if (nb::hasattr(stream, "ptr") && nb::hasattr(stream, "wait_event")) {
    number = stream.attr("ptr");
  }
  std::uintptr_t handle = 0;
  if (!PyLong_CheckExact(number.ptr()) || !nb::try_cast(number, handle) ||
      (!is_default_stream(handle) && handle < kLeastAddress)) {
    raise(PyExc_TypeError,
          fmt::format("stream must be a CUDA stream of PyTorch or CuPy, or its handle, not {}",
                      nb::repr(stream).c_str()));
  }
  // The legacy stream waits for each thread's default one, and means the same on every thread.
  if (is_default_stream(handle)) return UserStream{std::bit_cast<CudaStream>(kLegacy), {}};
  return UserStream{std::bit_cast<CudaStream>(handle),
                    number.is(stream) ? find_cupy_stream(handle) : nb::borrow(stream)};
}

std::optional<std::string_view> to_notification(nb::handle text, std::size_t longest) {
  if (text.is_none()) return std::nullopt;
  std::string_view bytes;
  if (PyBytes_Check(text.ptr())) {
    bytes = {PyBytes_AsString(text.ptr()), nb::len(text)};
  } else if (!nb::try_cast(text, bytes)) {
    raise(PyExc_TypeError, "notification must be bytes or str");
  }
  if (bytes.size() > longest)
    raise(PyExc_ValueError, fmt::format("a notification has up to {} bytes", longest));
  return bytes;
}

bool BufferView::open(nb::handle object, int flags) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  if (PyObject_GetBuffer(object.ptr(), &view_, flags) == 0) return true;
  PyErr_Clear();
  view_ = {};
  return false;
}

Counts::Counts(nb::handle object, const char* name) : name_(name) {
  if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr())) {
    items_ = nb::tuple(object);  // An item's __index__ cannot shorten this one.
    size_ = nb::len(items_);
  } else if (PyLong_Check(object.ptr()) || !array_.open(object, PyBUF_RECORDS_RO) ||
             array_->ndim == 0) {
    single_ = from_object(object);
  } else {
    std::string_view format = array_->format != nullptr ? array_->format : "B";
    if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
    if (format.size() != 1 || format.find_first_of("hHiIlLqQ") != 0) {
      raise(PyExc_TypeError,
            fmt::format(
                "{} must hold integers of 16 to 64 bits, not {}", name,
                nb::str(nb::getattr(object, "dtype", to_text(name_of_type(object)))).c_str()));
    }
    if (array_->ndim != 1) {
      raise(PyExc_ValueError,
            fmt::format("{} must have one dimension, not {}", name, array_->ndim));
    }
    is_signed_ = format[0] >= 'a';
    size_ = array_->shape[0];
  }
}

std::span<const std::uint64_t> Counts::all(std::vector<std::uint64_t>& storage) const {
  const bool is_words = size_ && !items_.is_valid() && array_->itemsize == sizeof(std::uint64_t) &&
                        PyBuffer_IsContiguous(array_.get(), 'C') != 0 &&
                        reinterpret_cast<std::uintptr_t>(array_->buf) % sizeof(std::uint64_t) == 0;
  if (is_words) return {static_cast<const std::uint64_t*>(array_->buf), *size_};
  storage.resize(size_.value_or(1));
  for (std::size_t i = 0; i < storage.size(); ++i) storage[i] = (*this)[i];
  return storage;
}

std::uint64_t Counts::from_object(nb::handle number) const {
  const nb::object whole = nb::steal(PyNumber_Index(number.ptr()));
  if (!whole.is_valid()) {
    PyErr_Clear();
    raise(PyExc_TypeError, fmt::format("{} must be an integer or a NumPy array of them, not {}",
                                       name_, name_of_type(number)));
  }
  const std::uint64_t value = PyLong_AsUnsignedLongLong(whole.ptr());
  if (value != UINT64_MAX || PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  raise(PyExc_ValueError, fmt::format("{} is negative or too large", name_));
}

std::uint64_t Counts::item(std::size_t index) const {
  if (items_.is_valid())
    return from_object(PyTuple_GetItem(items_.ptr(), static_cast<Py_ssize_t>(index)));
  const Py_ssize_t bytes = array_->itemsize;
  const char* const at =
      static_cast<const char*>(array_->buf) +
      static_cast<Py_ssize_t>(index) * (array_->strides != nullptr ? array_->strides[0] : bytes);
  const std::uint64_t value = bytes == 8   ? load<std::uint64_t>(at)
                              : bytes == 4 ? load<std::uint32_t>(at)
                                           : load<std::uint16_t>(at);
  if (is_signed_ && value >> (8 * bytes - 1) != 0)
    raise(PyExc_ValueError, fmt::format("{}[{}] is negative", name_, index));
  return value;
}

ForeignMemory::ForeignMemory(nb::handle array, bool writable, bool may_have_gaps) {
  // The buffer protocol comes first, since DLPack has no words for records or dates.
  if (buffer_.open(array, PyBUF_STRIDED_RO)) {
    const nb::object dtype = nb::getattr(array, "dtype", nb::none());
    if (nb::getattr(dtype, "hasobject", nb::none()).is(Py_True))
      raise(PyExc_TypeError, "the array's dtype holds Python objects, which are not plain bytes");
    is_dense_ = PyBuffer_IsContiguous(buffer_.get(), 'A') != 0 ||
                (may_have_gaps &&
                 is_dense(
                     buffer_->ndim, buffer_->itemsize, [&](auto i) { return buffer_->strides[i]; },
                     [&](auto i) { return buffer_->shape[i]; }));
    is_read_only_ = buffer_->readonly != 0;
    bytes_ = {static_cast<std::byte*>(buffer_->buf), static_cast<std::size_t>(buffer_->len)};
  } else {
    nb::ndarray<> changeable;
    is_read_only_ = !nb::try_cast(array, changeable, false) || !changeable.is_valid();
    if (!is_read_only_) {
      tensor_ = nb::ndarray<nb::ro>(changeable);
    } else if (!nb::try_cast(array, tensor_, false) || !tensor_.is_valid()) {
      raise(PyExc_TypeError,
            fmt::format("expected an array or tensor with DLPack or the buffer protocol, not {}",
                        name_of_type(array)));
    }
    const int device = tensor_.device_type();
    if (device == nb::device::cuda::value) {
      gpu_ = tensor_.device_id();
    } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
      raise(PyExc_ValueError, "the tensor is in managed memory, or on a device other than CUDA's");
    }
    is_dense_ = is_dense(
        tensor_.ndim(), 1, [&](auto i) { return tensor_.stride(i); },
        [&](auto i) { return tensor_.shape(i); });
    bytes_ = {static_cast<std::byte*>(const_cast<void*>(tensor_.data())), tensor_.nbytes()};
  }
  if (!is_dense_ && !may_have_gaps && !bytes_.empty())
    raise(PyExc_ValueError, "the array is not contiguous; pass the whole of it, or a copy");
  if (is_read_only_ && writable) raise(PyExc_ValueError, "the array is read-only");
}

Tensor ForeignMemory::describe(nb::handle array) const {
  Tensor tensor{bytes_.data()};
  bool fits = true;
  if (tensor_.is_valid()) {
    const nb::dlpack::dtype type = tensor_.dtype();
    tensor.dtype = {type.code, type.bits, type.lanes};
    tensor.shape.assign(tensor_.shape_ptr(), tensor_.shape_ptr() + tensor_.ndim());
    tensor.strides.assign(tensor_.stride_ptr(), tensor_.stride_ptr() + tensor_.ndim());
    fits = type.bits * type.lanes % 8 == 0;
  } else {
    tensor.dtype = type_of_buffer(array, buffer_->itemsize);
    fits = buffer_->itemsize <= UINT16_MAX;
    for (int i = 0; i < buffer_->ndim; ++i) {
      tensor.shape.push_back(buffer_->shape[i]);
      if (buffer_->strides == nullptr) continue;  // ctypes gives none.
      tensor.strides.push_back(buffer_->strides[i] / buffer_->itemsize);
      fits &= buffer_->strides[i] % buffer_->itemsize == 0;
    }
  }
  if (fits && tensor.shape.size() <= Selection::kMostAxes) return tensor;
  if (is_dense_) return {bytes_.data(), {}, {std::ssize(bytes_)}};
  raise(PyExc_ValueError,
        "the array has gaps, and more than 8 axes or strides that are not whole elements; pass the "
        "whole of it, or a copy");
}

std::size_t to_index(std::int64_t index, std::size_t size, const char* what) {
  const auto count = static_cast<std::int64_t>(size);
  if (index < -count || index >= count)
    raise(PyExc_IndexError, fmt::format("there is no {} {}, but {} in all", what, index, size));
  return index < 0 ? index + count : index;
}

}  // namespace gpuwire::python
