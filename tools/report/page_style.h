#pragma once

#include "report/html.h"

namespace gpuwire::detail {

/// The style sheet of every page, as a pattern for Html::of().
constexpr const char* kPageStyle = R"css(
:root {{ color-scheme: light dark; --ink: #1c2128; --soft: #59636e; --rule: #dde2e7; --paper: #fff;
  --bad: #b3261e; --mark: #fff4d6 }}
@media (prefers-color-scheme: dark) {{
  :root {{ --ink: #e6e9ed; --soft: #9ba5b0; --rule: #343b43; --paper: #15191e; --bad: #ff8f85;
    --mark: #3b3217 }}
}}
body {{ font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1180px; margin: 0 auto; padding: 16px 24px 48px }}
h1 {{ font-size: 24px }}
h2 {{ font-size: 19px; margin-top: 32px; padding-bottom: 4px; border-bottom: 1px solid var(--rule) }}
h2, li, dd {{ overflow-wrap: anywhere }}
h3, summary, figcaption {{ font-size: 15px; font-weight: 600; margin: 16px 0 4px }}
summary {{ cursor: pointer }}
.notes li {{ white-space: pre-wrap }}
.bad {{ color: var(--bad); font-weight: 600 }}
.differs {{ background: var(--mark) }}
.scroll {{ overflow-x: auto }}
table {{ border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }}
th, td {{ padding: 3px 9px; border-bottom: 1px solid var(--rule); text-align: left;
  vertical-align: top; white-space: pre }}
th {{ color: var(--soft); font-weight: 600 }}
td.text {{ white-space: pre-wrap; min-width: 24em; overflow-wrap: anywhere }}
.number {{ text-align: right }}
.charts {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr));
  gap: 0 24px }}
figure {{ margin: 0; break-inside: avoid }}
figure ul {{ display: flex; flex-wrap: wrap; gap: 0 16px; list-style: none; margin: 0;
  padding-left: 11%; font-size: 13px }}
figure i {{ display: inline-block; width: 20px; margin-right: 6px; vertical-align: middle;
  border-top: 3px solid }}
figure i.dashed {{ border-top: 2px dashed var(--soft) }}
svg text {{ font-size: 12px; fill: var(--soft); text-anchor: middle }}
svg .left {{ text-anchor: end }}
.grid {{ stroke: var(--rule) }}
circle {{ fill: currentColor }}
polyline {{ fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linejoin: round }}
polyline.dashed {{ stroke-dasharray: 6 4; stroke-width: 1.3 }}
)css";

/// A whole page, which loads nothing from anywhere.
inline std::string draw_page(const std::string& title, const Html& body) {
  return Html::of(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="gpuwire">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{0}</title>
<style>{1}</style>
<h1>{0}</h1>
{2}</html>
)",
                  title, Html::of(kPageStyle), body)
      .markup();
}

}  // namespace gpuwire::detail
