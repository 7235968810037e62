#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

namespace xinfer {

/**
 * Which executions wait for which models, across the backend. Triton would queue a call that can only wait for its own
 * caller, and both would hang. A cycle through a model of another backend is out of sight.
 */
class WaitGraph {
  struct Node {
    std::string model;
    size_t capacity = 1;
    /** For each open execution, the models that it waits for, by call. */
    std::map<uint32_t, std::map<uint32_t, std::string>> executions;
  };

 public:
  /** One model process's place in the graph. Any thread may use it. */
  class Member {
   public:
    Member(std::shared_ptr<WaitGraph> graph, const std::string& model);
    Member(const Member&) = delete;
    ~Member() { leave(); }

    void open(uint32_t execution, size_t capacity);
    void close(uint32_t execution);
    /** Throws if the call would complete a deadlock. */
    void start_waiting(uint32_t execution, uint32_t call, const std::string& model);
    void stop_waiting(uint32_t execution, uint32_t call);
    void leave();

   private:
    const std::shared_ptr<WaitGraph> graph_;
    Node node_;
  };

 private:
  /** The models that cannot take a request, and never will unless a call fails. */
  std::set<std::string> deadlocked() const;
  /** If the node is full and each of its executions waits for a model of `among`, one such model. Otherwise null. */
  static const std::string* blocker(const Node& node, const std::set<std::string>& among);
  std::string describe_cycle(const std::string& caller, std::string model, const std::set<std::string>& stuck) const;

  std::mutex mutex_;
  std::list<const Node*> nodes_;
};

}  // namespace xinfer
