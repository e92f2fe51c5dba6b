// A folder of src/ includes only those before it in docs/internals.md.

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "support/files.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> documented_layers() {
  const std::string page = read_text("docs/internals.md");
  const std::size_t start = page.find("`base`");
  const std::string list = page.substr(start, page.find("\n\n", start) - start);
  const auto parts = detail::split(list, '`');
  std::vector<std::string> layers;
  for (std::size_t i = 1; i < parts.size(); i += 2) layers.emplace_back(parts[i]);
  return layers;
}

TEST(Layers, EachFolderIncludesOnlyThoseBeforeIt) {
  std::vector<std::string> layers = documented_layers();
  layers.insert(layers.begin(), "gpuwire");  // The public headers.
  std::size_t includes = 0;
  for (const auto& entry : fs::recursive_directory_iterator("src")) {
    if (entry.is_directory() || entry.path().parent_path() == "src") continue;
    const auto own = std::find(layers.begin(), layers.end(), *std::next(entry.path().begin()));
    ASSERT_NE(own, layers.end()) << entry.path() << " is in no layer";
    const std::string text = read_text(entry.path());
    for (const std::string_view line : detail::split(text, '\n')) {
      if (!line.starts_with("#include \"")) continue;
      ++includes;
      const std::string_view used = line.substr(10, line.find('/') - 10);
      EXPECT_NE(std::find(layers.begin(), own + 1, used), own + 1) << entry.path() << line;
    }
  }
  EXPECT_GT(includes, 500);
}

}  // namespace
}  // namespace gpuwire::test
