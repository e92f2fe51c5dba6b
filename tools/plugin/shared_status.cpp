#include "plugin/shared_status.h"

#include "peer/wire.h"

namespace gpuwire::detail {
namespace {

void append_count(Message& message, std::size_t count) {
  append(message, static_cast<std::uint32_t>(count));
}

void append_texts(Message& message, const std::vector<std::string>& texts) {
  append_count(message, texts.size());
  for (const std::string& text : texts) append(message, text);
}

std::vector<std::string> read_texts(MessageReader& fields) {
  std::vector<std::string> texts;
  for (auto count = fields.get<std::uint32_t>(); count > 0; --count)
    texts.emplace_back(fields.text());
  return texts;
}

void append_record(Message& message, const Record& record) {
  append_count(message, record.size());
  for (const auto& [key, cell] : record) {
    append(message, key);
    append_count(message, cell.index());
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_same_v<T, std::vector<std::string>>) {
            append_texts(message, value);
          } else if constexpr (std::is_same_v<T, std::vector<double>>) {
            append_count(message, value.size());
            for (const double number : value) append(message, std::bit_cast<std::uint64_t>(number));
          } else if constexpr (std::is_same_v<T, double>) {
            append(message, std::bit_cast<std::uint64_t>(value));
          } else if constexpr (!std::is_same_v<T, std::nullptr_t>) {
            append(message, value);
          }
        },
        cell);
  }
}

Cell read_cell(MessageReader& fields) {
  const auto index = fields.get<std::uint32_t>();
  if (index == Cell(true).index()) return fields.get<std::uint8_t>() != 0;
  if (index == Cell(std::int64_t{}).index()) return fields.get<std::int64_t>();
  if (index == Cell(std::uint64_t{}).index()) return fields.get<std::uint64_t>();
  if (index == Cell(0.0).index()) return std::bit_cast<double>(fields.get<std::uint64_t>());
  if (index == Cell(std::string()).index()) return std::string(fields.text());
  if (index == Cell().index()) return nullptr;
  if (index == Cell(std::vector<std::string>()).index()) return read_texts(fields);
  std::vector<double> numbers;
  for (auto count = fields.get<std::uint32_t>(); count > 0; --count)
    numbers.push_back(std::bit_cast<double>(fields.get<std::uint64_t>()));
  return numbers;
}

void read_record(MessageReader& fields, Record& record) {
  for (auto count = fields.get<std::uint32_t>(); count > 0; --count) {
    const std::string key(fields.text());
    record.emplace_back(key, read_cell(fields));
  }
}

}  // namespace

std::string SharedStatus::name_of(Step step) {
  constexpr std::array kNames{"set-up", "loading",     "init",     "device_query",
                              "start",  "synchronize", "shutdown", "tear-down"};
  return kNames[static_cast<std::size_t>(step) % kNames.size()];
}

gpuwire_stats SharedStatus::totals() const {
  gpuwire_stats sum{};
  for (const gpuwire_stats& block : std::span(stats).first(std::min(blocks.load(), kMostBlocks))) {
    sum.jobs_processed += __atomic_load_n(&block.jobs_processed, __ATOMIC_RELAXED);
    sum.bytes_processed += __atomic_load_n(&block.bytes_processed, __ATOMIC_RELAXED);
  }
  return sum;
}

void SharedStatus::post(const Report& report, const std::vector<std::string>& lines) {
  Message message;
  append_texts(message, report.substitutions());
  append_texts(message, report.warnings());
  append_texts(message, lines);
  append(message, report.gpu);
  append_record(message, report.environment);
  append_record(message, report.settings);
  for (const std::vector<Record>* records : {&report.rx, &report.tx, &report.results}) {
    append_count(message, records->size());
    for (const Record& record : *records) append_record(message, record);
  }
  append_count(message, report.error() ? 1 : 0);
  if (report.error()) append(message, *report.error());
  message.resize(std::min(message.size(), posted.size()));
  std::copy(message.begin(), message.end(), posted.begin());
  posted_bytes = static_cast<std::uint32_t>(message.size());
}

std::vector<std::string> SharedStatus::collect(Report& report) const {
  std::optional<Error> failure;
  std::vector<std::string> lines;
  try {
    MessageReader fields({posted.data(), std::min<std::size_t>(posted_bytes, posted.size())});
    for (const std::string& text : read_texts(fields)) report.substitute(text);
    for (const std::string& text : read_texts(fields)) report.warn(text);
    lines = read_texts(fields);
    report.gpu = fields.get<int>();
    read_record(fields, report.environment);
    read_record(fields, report.settings);
    for (std::vector<Record>* records : {&report.rx, &report.tx, &report.results}) {
      for (auto count = fields.get<std::uint32_t>(); count > 0; --count)
        read_record(fields, records->emplace_back());
    }
    if (fields.get<std::uint32_t>() != 0) failure = fields.error("");
  } catch (const Error&) {
    failure = Error(Layer::runtime, "the report of the plug-in's process is damaged",
                    "Look for writes past the end of its statistics.");
  }
  if (failure) report.fail(*failure);
  return lines;
}

}  // namespace gpuwire::detail
