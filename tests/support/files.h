#pragma once

#include <string>
#include <vector>

#include "support/frames.h"

namespace gpuwire::test {

/// A folder that is removed with all that it holds.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  /// Returns the path.
  std::string write(const std::string& name, const Bytes& bytes) const;
  std::string write(const std::string& name, const std::string& text) const;
  std::vector<std::string> names() const;

 private:
  std::string folder_;
};

Bytes read_bytes(const std::string& path);
std::string read_text(const std::string& path);
/// How many files this process has open. Earlier work may still be closing some, so a test for
/// leaks asks only that the number does not stay higher than it was.
std::ptrdiff_t count_open_files();

}  // namespace gpuwire::test
