#pragma once

#include "report/axis.h"
#include "report/html.h"

namespace gpuwire::detail {

using Points = std::vector<std::pair<double, double>>;

struct Series {
  std::string group;  ///< Those of a group are always drawn together.
  std::string label;
  Points points;
  Points dashed{};  ///< In the same colour: its limit, or a counterpart.
};

struct Chart {
  std::string title;
  std::string x_title;
  AxisScale x_scale;
  std::string y_title;
  AxisScale y_scale;
  std::string dashed_title{};
  std::vector<Series> series{};
};

/// One figure, or several if there are more series than colours; none if there is no point.
Html draw_chart(Chart chart);

}  // namespace gpuwire::detail
