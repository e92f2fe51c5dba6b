#include <thread>
#include <vector>

#include "support/scenarios.cuh"

namespace gpuwire::test {

template <class Scenario>
void launch(unsigned groups, unsigned, const Scenario& scenario) {
  std::vector<std::jthread> threads;
  threads.reserve(groups);
  for (unsigned group = 0; group < groups; ++group) threads.emplace_back(scenario, group);
}

}  // namespace gpuwire::test
