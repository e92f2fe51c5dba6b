#include "record/old_files.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "record/record_file.h"

namespace gpuwire::detail {

bool holds_data(const std::string& path) {
  constexpr off_t kPcapHeaderBytes = 24;
  struct stat status{};
  if (is_pipe_or_device(path) || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode))
    return false;
  std::string magic(4, '\0');
  std::ifstream(path).read(magic.data(), std::ssize(magic));
  return status.st_size != (magic == "\x4d\x3c\xb2\xa1" ? kPcapHeaderBytes : 0);
}

std::string name_for_keeping(const std::string& path, unsigned attempt) {
  struct stat status{};
  const std::time_t changed =
      stat(path.c_str(), &status) == 0 ? status.st_mtime : std::time(nullptr);
  std::filesystem::path name(path);
  const std::string extension = name.extension();
  return fmt::format("{}.{:%Y%m%dT%H%M%SZ}{}{}", name.replace_extension().string(),
                     fmt::gmtime(changed), attempt == 0 ? "" : fmt::format("-{}", attempt + 1),
                     extension);
}

bool rename_unless_taken(const std::string& from, const std::string& to) {
  // NFS has no RENAME_NOREPLACE, so the name is taken first by an empty file.
  const FileDescriptor placeholder(open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!placeholder && errno == EEXIST) return false;
  if (placeholder && rename(from.c_str(), to.c_str()) == 0) return true;
  const int code = errno;
  if (placeholder) unlink(to.c_str());
  throw write_error(to, code);
}

std::string keep_old_file(const std::string& path) {
  if (!holds_data(path)) return {};
  const std::string old = std::filesystem::canonical(path);
  for (unsigned attempt = 0;; ++attempt) {
    std::string kept = name_for_keeping(old, attempt);
    if (rename_unless_taken(old, kept)) return kept;
  }
}

void require_undeleted(int file, const std::string& path) {
  struct stat status{};
  if (fstat(file, &status) == 0 ? status.st_nlink != 0 : errno != ESTALE) return;
  throw Error(Layer::system, path + " was deleted while it was being written, so its data is lost",
              "Leave the file and its folder in place until the run has ended.");
}

}  // namespace gpuwire::detail
