#include "record/block_writer.h"

#include <csignal>
#include <cstring>

#include "base/thread.h"
#include "memory/cuda.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostMarks = 65536;

}  // namespace

BlockWriter::BlockWriter(const std::string& path, WriteMethod method, Diagnostics& diagnostics)
    : file_(path, method), diagnostics_(diagnostics) {
  for (std::uint32_t index = 0; Block & block : blocks_) {
    block.memory = Buffer(kBlockBytes, {});
    block.marks.reserve(kMostMarks);
    free_.push(index++);
  }
  thread_ = start_thread("gw-disk", {}, [this] { run(); });
}

BlockWriter::~BlockWriter() {
  close();
}

std::span<std::byte> BlockWriter::room() {
  if (block_ != nullptr && (block_->end == kBlockBytes || block_->marks.size() == kMostMarks))
    flush();
  if (block_ == nullptr) {
    block_ = &blocks_[*free_.pop(kNever)];
    block_->begin = block_->end = offset_ % RecordFile::kAlignment;
    block_->marks.clear();
  }
  return block_->memory.as<std::byte>().subspan(block_->end);
}

void BlockWriter::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::span<std::byte> to = room();
    const std::size_t count = std::min(to.size(), bytes.size());
    std::memcpy(to.data(), bytes.data(), count);
    advance(count);
    bytes = bytes.subspan(count);
  }
}

void BlockWriter::end_record(bool counts) {
  if (block_ == nullptr || block_->marks.size() == kMostMarks) room();
  block_->marks.push_back({static_cast<std::uint32_t>(block_->end), counts});
}

void BlockWriter::flush() {
  if (block_ == nullptr) return;
  offset_ += block_->end - block_->begin;
  filled_.push(static_cast<std::uint32_t>(std::exchange(block_, nullptr) - blocks_.data()));
}

bool BlockWriter::write_device_record(std::span<const std::byte> bytes) {
  if (!file_.takes_device_memory()) return false;
  // Holding every block shows that the other thread has finished with the file.
  flush();
  for (std::size_t i = 0; i < blocks_.size(); ++i) free_.pop(kNever);
  bool done = true;
  try {
    done = failed_ || file_.append_device(bytes);
  } catch (const Error& error) {
    fail(error);
  }
  if (done && !failed_) {
    records_.add();
    bytes_.set(offset_ = file_.size());
  }
  for (std::uint32_t index = 0; index < blocks_.size(); ++index) free_.push(index);
  return done;
}

void BlockWriter::pin() {
  for (Block& block : blocks_) {
    if (!block.pinning) block.pinning = pin_memory(block.memory.data(), kBlockBytes);
  }
}

void BlockWriter::run() {
  // A closed pipe and a limit on file size are then errors, and not the end of the process.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGPIPE, SIGXFSZ}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  while (const auto index = filled_.pop(kNever)) {
    if (!failed_) write(blocks_[*index]);
    free_.push(*index);
  }
}

void BlockWriter::write(const Block& block) {
  const std::uint64_t base = file_.size() - block.begin;
  std::optional<Error> failure;
  try {
    file_.append({block.memory.data() + block.begin, block.end - block.begin});
  } catch (const Error& error) {
    failure = error;
  }
  for (const Mark& mark : block.marks) {
    if (base + mark.end > file_.size()) break;
    records_.add(mark.counts ? 1 : 0);
    bytes_.set(base + mark.end);
  }
  if (failure) fail(*failure);
}

void BlockWriter::fail(const Error& error) {
  file_.cut_back(bytes_.get());
  diagnostics_.fail(error);
  failed_ = true;
}

void BlockWriter::close() {
  if (!thread_.joinable()) return;
  flush();
  filled_.close();
  thread_.join();
  if (file_.size() != bytes_.get()) file_.cut_back(bytes_.get());  // A record that was never ended.
  diagnostics_.guard([&] { file_.sync(); });
}

}  // namespace gpuwire::detail
