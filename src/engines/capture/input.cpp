#include "engines/capture/input.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>

namespace gpuwire::detail {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{256} << 10;

}  // namespace

/// zlib's gzread() would do, but for blocking on a silent pipe.
struct CaptureInput::Inflater {
  Inflater() {
    if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }

  void offer(std::size_t bytes) {
    stream.next_in = reinterpret_cast<Bytef*>(packed.data());
    stream.avail_in = static_cast<uInt>(bytes);
  }

  z_stream stream{};
  std::vector<std::byte> packed;
};

CaptureInput::CaptureInput(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                        : open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)),
      buffer_(kBlockBytes) {
  if (!file_) {
    throw Error(Layer::input, fmt::format("cannot open {}: {}", name_, describe_errno()),
                "Check the capture's path.");
  }
}

CaptureInput::~CaptureInput() = default;

void CaptureInput::detect_gzip() {
  const auto start = peek(2);
  if (start.size() < 2 || start[0] != std::byte{0x1f} || start[1] != std::byte{0x8b}) return;
  inflater_ = std::make_unique<Inflater>();
  inflater_->packed = buffer_;
  inflater_->offer(std::exchange(end_, 0));
}

std::span<const std::byte> CaptureInput::peek(std::size_t count) {
  if (end_ - begin_ < count) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
  while (end_ - begin_ < count) {
    if (end_ == buffer_.size()) buffer_.resize(2 * end_);
    const std::span room = std::span(buffer_).subspan(end_);
    const std::size_t got = inflater_ ? read_gzip(room) : read_file(room);
    if (got == 0) break;
    end_ += got;
  }
  return std::span(buffer_).subspan(begin_, std::min(count, end_ - begin_));
}

bool CaptureInput::is_cut() const {
  return inflater_ && inflater_->stream.total_in != 0;
}

std::size_t CaptureInput::read_file(std::span<std::byte> to) {
  while (!interrupted_) {
    if (!is_ready(deadline_after(20ms))) continue;
    const ssize_t got = read(file_.get(), to.data(), to.size());
    if (got >= 0) return got;
    if (errno == EINTR || errno == EAGAIN) continue;
    throw Error(Layer::input, fmt::format("cannot read {}: {}", name_, describe_errno()),
                "Check the capture's path.");
  }
  return 0;
}

std::size_t CaptureInput::read_gzip(std::span<std::byte> to) {
  z_stream& stream = inflater_->stream;
  stream.next_out = reinterpret_cast<Bytef*>(to.data());
  stream.avail_out = static_cast<uInt>(to.size());
  while (!interrupted_) {
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_STREAM_END) inflateReset(&stream);  // Another member may follow.
    // zlib repeats an error, so what came before it can go first.
    if (stream.avail_out != to.size()) return to.size() - stream.avail_out;
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      throw Error(Layer::input,
                  fmt::format("the gzip of {} is damaged: {}", name_,
                              stream.msg != nullptr ? stream.msg : zError(status)),
                  "The packets before that were used, and may be wrong. Copy the file again.");
    }
    if (stream.avail_in != 0) continue;
    inflater_->offer(read_file(inflater_->packed));
    if (stream.avail_in == 0) break;
  }
  return 0;
}

}  // namespace gpuwire::detail
