#include "report/result_file.h"

#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/posix.h"
#include "base/text.h"
#include "report/commands.h"

namespace gpuwire::detail {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr std::size_t kMostBytes = std::size_t{256} << 20;
constexpr std::size_t kDeepest = 16;
constexpr std::size_t kLongestKey = 256;
constexpr const char* kAdvice = "Give a file that a gpuwire command's --json wrote, whole.";

/// So that a file cannot steer the terminal that shows it.
std::string printable(const std::string& text) {
  std::string clean;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool is_c1 = byte == 0xc2 && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    i += is_c1 ? 1 : 0;
    if (is_c1 || byte == 0x7f || (byte < ' ' && byte != '\n')) {
      clean += "\uFFFD";
    } else {
      clean += text[i];
    }
  }
  return clean;
}

class ResultReader {
 public:
  explicit ResultReader(const std::string& path) : path_(printable(as_utf8(path))) {}

  ResultFile read(std::string_view text) const {
    check_shape(text);
    const Json root = Json::parse(text, nullptr, false);
    if (root.is_discarded()) refuse("it is cut short, or not JSON");
    if (!root.contains("schema") || !root["schema"].is_number_unsigned() || root["schema"] == 0)
      refuse("it has no 'schema' number");
    if (const auto schema = root["schema"].get<std::uint64_t>(); schema > kResultSchema) {
      throw Error(Layer::version,
                  fmt::format("{} has the newer schema {}; this gpuwire reads up to {}", path_,
                              schema, kResultSchema),
                  "Upgrade gpuwire.");
    }
    for (const char* key : {"command", "ok", "environment", "results"}) {
      if (!root.contains(key)) refuse(fmt::format("it has no '{}'", key));
    }
    ResultFile file;
    file.name = path_;
    for (const auto& [key, value] : root.items()) take(key, value, file);
    if (root["ok"] == false) {
      const Record error = root.contains("error") ? flat(root["error"]) : Record{};
      file.error = fmt::format("error[{}]: {}", show_cell(cell_in(error, "layer")),
                               show_cell(cell_in(error, "message")));
    }
    return file;
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    throw Error(Layer::input, fmt::format("{} is damaged, or not a result file: {}", path_, why),
                kAdvice);
  }

  /// The parser's time is quadratic in an object's keys, and our walk recurses.
  void check_shape(std::string_view text) const {
    std::vector<std::size_t> keys{0};
    bool quoted = false;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const char letter = text[i];
      if (letter == '\\') ++i;
      if (letter == '"') quoted = !quoted;
      if (quoted) continue;
      if (letter == '{' || letter == '[') keys.push_back(0);
      if ((letter == '}' || letter == ']') && keys.size() > 1) keys.pop_back();
      if (keys.size() > kDeepest) refuse("it is nested too deeply");
      if (letter == ':' && ++keys.back() > kMostKeys) refuse("an object has too many keys");
    }
  }

  void take(const std::string& key, const Json& value, ResultFile& file) const {
    const auto require = [&](bool holds) {
      if (!holds) refuse(fmt::format("'{}' has the wrong type", key));
    };
    std::vector<Record>* const rows = key == "rx"        ? &file.rx
                                      : key == "tx"      ? &file.tx
                                      : key == "reorder" ? &file.reorder
                                      : key == "results" ? &file.results
                                                         : nullptr;
    if (rows != nullptr) {
      require(value.is_array());
      for (const Json& row : value) {
        require(row.is_object());
        rows->push_back(flat(row));
      }
    } else if (key == "environment" || key == "settings") {
      require(value.is_object());
      (key == "settings" ? file.settings : file.environment) = flat(value);
    } else if (key == "warnings" || key == "substitutions") {
      require(value.is_array());
      (key == "warnings" ? file.warnings : file.substitutions) = texts_of(value);
    } else if (key == "command") {
      require(value.is_string());
      file.command = printable(value.get<std::string>());
    } else if (key == "ok") {
      require(value.is_boolean());
    } else if (key != "schema" && key != "error") {
      flatten(key, value, file.extras);
    }
  }

  Record flat(const Json& object) const {
    Record record;
    for (const auto& [key, value] : object.items()) flatten(key, value, record);
    return record;
  }

  void flatten(const std::string& key, const Json& value, Record& record) const {
    if (record.size() == kMostKeys || key.size() > kLongestKey)
      refuse("an object has too many keys, or too long a one");
    if (!value.is_object()) return void(record.emplace_back(printable(key), cell_of(value)));
    for (const auto& [inner, part] : value.items()) flatten(key + "/" + inner, part, record);
  }

  static std::vector<std::string> texts_of(const Json& array) {
    std::vector<std::string> texts;
    for (const Json& item : array)
      texts.push_back(printable(item.is_string() ? item.get<std::string>() : item.dump()));
    return texts;
  }

  static Cell cell_of(const Json& value) {
    if (value.is_boolean()) return value.get<bool>();
    if (value.is_number_unsigned()) return value.get<std::uint64_t>();
    if (value.is_number_integer()) return value.get<std::int64_t>();
    if (value.is_number()) return value.get<double>();
    if (value.is_string()) return printable(value.get<std::string>());
    if (value.is_null()) return nullptr;
    if (std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_number)))
      return value.get<std::vector<double>>();
    return texts_of(value);
  }

  std::string path_;
};

/// By their files' stems, if those tell them apart.
void shorten_names(std::vector<ResultFile>& files) {
  std::set<std::string> stems;
  for (const ResultFile& file : files) stems.insert(fs::path(file.name).stem());
  if (stems.size() != files.size()) return;
  for (ResultFile& file : files) file.name = fs::path(file.name).stem();
}

}  // namespace

ResultFile parse_result(std::string_view text, const std::string& path) {
  return ResultReader(path).read(text);
}

std::vector<std::string> find_result_files(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::set<std::string> inside;
    std::error_code not_a_folder;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, not_a_folder)) {
      if (entry.path().extension() == ".json") inside.insert(entry.path());
    }
    if (not_a_folder) inside.insert(path);
    files.insert(files.end(), inside.begin(), inside.end());
  }
  return files;
}

std::vector<ResultFile> load_results(const std::vector<std::string>& paths) {
  std::vector<ResultFile> files;
  for (const std::string& path : find_result_files(paths))
    files.push_back(parse_result(read_whole_file(path, kMostBytes, Layer::input, kAdvice), path));
  if (files.empty()) throw Error(Layer::input, "there is no .json file in " + join(paths), kAdvice);
  shorten_names(files);
  return files;
}

}  // namespace gpuwire::detail
