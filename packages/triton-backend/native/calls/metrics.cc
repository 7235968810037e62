#include "metrics.h"

#include "../triton/values.h"

namespace xinfer {

double Metrics::apply(const message::Metric& update) {
  using message::Metric;
  Labels labels;
  for (const auto& [name, value] : update.labels) {
    // To Prometheus an empty label is a missing one, and it refuses a scrape that has a series twice.
    if (!value.empty()) labels.emplace(name, value);
  }
  const std::lock_guard lock(mutex_);
  Family& family = family_for(update);
  switch (update.action) {
    case Metric::add: triton::metric_add(series_for(family, labels), update.amount); break;
    case Metric::set: triton::metric_set(series_for(family, labels), update.amount); break;
    case Metric::observe: triton::metric_observe(series_for(family, labels), update.amount); break;
    case Metric::remove: family.series.erase(labels); break;
    case Metric::read:
      if (family.series.count(labels)) return triton::get<double>(triton::metric_value, series_for(family, labels));
  }
  return 0;
}

Metrics::Family& Metrics::family_for(const message::Metric& update) {
  if (const auto known = families_.find(update.name); known != families_.end()) {
    if (known->second.kind != update.kind) throw Failure(Code::invalid_argument, "it already exists as another kind");
    if (known->second.buckets == update.buckets) return known->second;
    throw Failure(Code::invalid_argument, "it already exists with other buckets");
  }
  // Triton would hand over its own family, and removing a series of that would crash it.
  if (update.name.rfind("nv_", 0) == 0) throw Failure(Code::invalid_argument, "Triton's own metrics use that prefix");
  if (update.kind == message::Metric::histogram && !triton::histogram_new.exists()) {
    throw Failure(Code::unimplemented, "this Triton is too old for histograms");
  }
  const std::string name = triton::c_text(update.name), help = triton::c_text(update.help);
  auto handle = triton::create<triton::OwnedMetricFamily>(triton::family_new, update.kind, name.c_str(), help.c_str());
  return families_[name] = {update.kind, update.buckets, std::move(handle), {}};
}

triton::Metric* Metrics::series_for(Family& family, const Labels& labels) {
  using namespace triton;
  if (const auto known = family.series.find(labels); known != family.series.end()) return known->second.get();
  // A label that holds a request's id would otherwise fill Triton's memory.
  if (family.series.size() >= 10'000) {
    throw Failure(Code::invalid_argument, "it has 10000 sets of labels already; use fewer values");
  }
  ParameterList list;
  for (const auto& [name, value] : labels) list.add(name, {Tag::text, 0, 0, value});
  OwnedMetric series;
  if (family.kind == message::Metric::histogram) {
    static const std::vector<double> usual{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10};
    const std::vector<double>& buckets = family.buckets.empty() ? usual : family.buckets;
    const auto options = create<OwnedHistogramOptions>(histogram_options_new);
    histogram_set_buckets(options.get(), buckets.data(), buckets.size());
    series = create<OwnedMetric>(histogram_new, family.handle.get(), list.data(), list.size(), options.get());
  } else {
    series = create<OwnedMetric>(metric_new, family.handle.get(), list.data(), list.size());
  }
  return (family.series[labels] = std::move(series)).get();
}

}  // namespace xinfer
