#include "wait_graph.h"

#include <algorithm>

#include "../base/failure.h"

namespace xinfer {

WaitGraph::Member::Member(std::shared_ptr<WaitGraph> graph, const std::string& model) : graph_(std::move(graph)) {
  node_.model = model;
  const std::lock_guard lock(graph_->mutex_);
  graph_->nodes_.push_back(&node_);
}

void WaitGraph::Member::leave() {
  const std::lock_guard lock(graph_->mutex_);
  graph_->nodes_.remove(&node_);
}

void WaitGraph::Member::open(uint32_t execution, size_t capacity) {
  const std::lock_guard lock(graph_->mutex_);
  node_.capacity = capacity;
  node_.executions[execution];
}

void WaitGraph::Member::close(uint32_t execution) {
  const std::lock_guard lock(graph_->mutex_);
  node_.executions.erase(execution);
}

void WaitGraph::Member::start_waiting(uint32_t execution, uint32_t call, const std::string& model) {
  const std::lock_guard lock(graph_->mutex_);
  auto& calls = node_.executions.at(execution);
  calls[call] = model;
  const auto is_full_target = [&](const Node* node) {
    return node->model == model && node->executions.size() >= node->capacity;
  };
  if (std::none_of(graph_->nodes_.begin(), graph_->nodes_.end(), is_full_target)) return;
  const std::set<std::string> stuck = graph_->deadlocked();
  if (stuck.count(model) == 0) return;
  const std::string cycle = graph_->describe_cycle(node_.model, model, stuck);
  calls.erase(call);
  throw Failure(Code::failed_precondition, "the call would deadlock, because every instance in the cycle " + cycle +
                                               " is waiting; raise the concurrency or the instance count");
}

void WaitGraph::Member::stop_waiting(uint32_t execution, uint32_t call) {
  const std::lock_guard lock(graph_->mutex_);
  if (const auto found = node_.executions.find(execution); found != node_.executions.end()) found->second.erase(call);
}

const std::string* WaitGraph::blocker(const Node& node, const std::set<std::string>& among) {
  if (node.executions.size() < node.capacity) return nullptr;
  const std::string* model = nullptr;
  for (const auto& [id, calls] : node.executions) {
    const auto call = std::find_if(calls.begin(), calls.end(), [&](auto& entry) { return among.count(entry.second); });
    if (call == calls.end()) return nullptr;
    model = &call->second;
  }
  return model;
}

std::set<std::string> WaitGraph::deadlocked() const {
  std::set<std::string> stuck;
  for (const Node* node : nodes_) stuck.insert(node->model);
  for (size_t before = 0; before != stuck.size();) {
    before = stuck.size();
    for (const Node* node : nodes_) {
      if (stuck.count(node->model) && !blocker(*node, stuck)) stuck.erase(node->model);
    }
  }
  return stuck;
}

std::string WaitGraph::describe_cycle(const std::string& caller, std::string model,
                                      const std::set<std::string>& stuck) const {
  std::string cycle = quote(caller);
  for (std::set<std::string> seen{caller};;) {
    cycle += " -> " + quote(model);
    if (!seen.insert(model).second) return cycle;
    const auto node = std::find_if(nodes_.begin(), nodes_.end(), [&](const Node* one) { return one->model == model; });
    model = *blocker(**node, stuck);
  }
}

}  // namespace xinfer
