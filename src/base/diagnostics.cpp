#include "base/diagnostics.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kRepeatInterval = 5s;

std::string without_numbers(const std::string& text) {
  std::string words = text.substr(0, text.find('\n'));
  std::erase_if(words, [](char each) { return (each >= '0' && each <= '9') || each == '.'; });
  return words;
}

}  // namespace

bool Diagnostics::record(Topic topic, const std::string& text, bool is_final) {
  Warning*& warning = topics_[std::move(topic)];
  if (warning == nullptr) warning = &warnings_.emplace_back();
  warning->text = text;
  warning->holds = true;
  if (!handler_ || warning->reported == text || (!is_final && Clock::now() < warning->next_report))
    return false;
  warning->reported = text;
  warning->next_report = deadline_after(kRepeatInterval);
  return true;
}

void Diagnostics::warn(const std::string& warning) {
  const std::scoped_lock turn(reporting_);
  std::unique_lock lock(mutex_);
  const bool is_due = record({nullptr, warning}, warning, true);
  lock.unlock();
  if (is_due) handler_(warning);
}

void Diagnostics::review(const void* source, const std::vector<std::string>& warnings,
                         bool is_final) {
  std::vector<const std::string*> due;
  std::unique_lock turn(reporting_, std::defer_lock);
  if (!warnings.empty()) turn.lock();
  {
    const std::scoped_lock lock(mutex_);
    for (auto each = topics_.lower_bound({source, {}});
         each != topics_.end() && each->first.first == source; ++each)
      each->second->holds = false;
    for (const std::string& text : warnings) {
      if (record({source, without_numbers(text)}, text, is_final)) due.push_back(&text);
    }
  }
  for (const std::string* text : due) handler_(*text);
}

std::vector<std::string> Diagnostics::warnings() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> texts;
  for (const Warning& warning : warnings_) {
    if (warning.holds) texts.push_back(warning.text);
  }
  return texts;
}

}  // namespace gpuwire::detail
