#pragma once

#include <map>
#include <mutex>

#include "../channel/messages.h"
#include "../triton/api.h"

namespace xinfer {

/**
 * The custom metrics of all models. Triton has one family for each name, and deleting it removes it for every model
 * that uses it. So they belong to the backend, and their values outlast a restart and a reload.
 */
class Metrics {
 public:
  /** Gives the series' value for a read. */
  double apply(const message::Metric& update);

 private:
  using Labels = std::map<std::string, std::string>;
  struct Family {
    message::Metric::Kind kind;
    std::vector<double> buckets;
    triton::OwnedMetricFamily handle;
    std::map<Labels, triton::OwnedMetric> series;
  };

  Family& family_for(const message::Metric& update);
  static triton::Metric* series_for(Family& family, const Labels& labels);

  std::mutex mutex_;
  std::map<std::string, Family, std::less<>> families_;
};

}  // namespace xinfer
