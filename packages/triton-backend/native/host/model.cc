#include "model.h"

namespace xinfer {

Model::Model(Backend& backend, triton::Model* handle)
    : handle_(handle),
      facts_{backend, triton::get<triton::Server*>(triton::model_server, handle),
             triton::get<triton::Text>(triton::model_name, handle),
             triton::get<uint64_t>(triton::model_version, handle)},
      given_config_(config()) {
  uint32_t storage;
  directory_ = absolute_path(triton::get<triton::Text>(triton::model_folder, handle, &storage));
  first_process_ = std::make_unique<ModelProcess>(facts_);
  const std::string completed = first_process_->load(directory_, given_config_, {});
  if (triton::get<bool>(triton::model_may_complete_config, handle)) {
    const auto message = triton::create<triton::OwnedMessage>(triton::message_new, completed.data(), completed.size());
    triton::model_set_config(handle, triton::config_format, message.get());
  }
  read_config();
}

// Triton keeps only part of what it is given, so this reads what it has now.
void Model::read_config() {
  const std::string text = config();
  const Json in_force(text), sequences = in_force["sequence_batching"];
  facts_.decoupled = in_force["model_transaction_policy"]["decoupled"].is_true();
  facts_.has_sequences = sequences.exists();
  facts_.one_execution_at_a_time = !sequences["state"].items().empty() && !sequences["oldest"].exists();
  const bool batches = in_force["max_batch_size"].text() != "0";
  for (const Json output : in_force["output"].items()) {
    const Json reshape = output["reshape"];
    if (reshape.exists()) facts_.reshaped_ranks[output["name"].text()] = reshape["shape"].items().size() + batches;
  }
}

std::unique_ptr<ModelProcess> Model::take_first_process() {
  const std::lock_guard lock(mutex_);
  return std::move(first_process_);
}

void Model::load_into(ModelProcess& process, const Sources& sources) const {
  process.load(directory_, given_config_, sources);
}

std::string Model::config() const { return triton::get_json(triton::model_config, handle_, triton::config_format); }

}  // namespace xinfer
