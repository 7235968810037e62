#pragma once

#include "../process/model_process.h"

namespace xinfer {

/** One version of a model, as Triton has loaded it. */
class Model {
 public:
  /** Imports the model's file, and gives Triton the config that it declares. */
  Model(Backend& backend, triton::Model* handle);

  const ModelFacts& facts() const { return facts_; }
  /** The process that read the declarations, for the first instance that asks. Null after that. */
  std::unique_ptr<ModelProcess> take_first_process();
  /** Takes a new process as far as that one: to just before `initialize`. */
  void load_into(ModelProcess& process, const Sources& sources) const;
  /** The config that is in force. */
  std::string config() const;

 private:
  void read_config();

  triton::Model* const handle_;
  ModelFacts facts_;
  std::string directory_, given_config_;
  std::mutex mutex_;
  std::unique_ptr<ModelProcess> first_process_;
};

}  // namespace xinfer
