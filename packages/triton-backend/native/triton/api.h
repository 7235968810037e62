// The part of Triton's C interface that the backend calls. Enumerations cross it as 32-bit numbers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "function.h"

namespace xinfer::triton {

// Objects that only Triton can look into.
struct Allocator;
struct Backend;
struct CallRequest;   // A request that we make.
struct CallResponse;  // A response to one.
struct Factory;
struct HistogramOptions;
struct Input;
struct Instance;
struct Message;
struct Metric;
struct MetricFamily;
struct Model;
struct Output;
struct Parameter;
struct Request;
struct Response;
struct Server;
struct State;
struct Trace;

enum class Memory : uint32_t { cpu, pinned, gpu };
enum class ParameterType : uint32_t { text, integer, boolean, real, bytes };
enum class LogLevel : uint32_t { info, warning, error, verbose };

using Text = const char*;
using Datatype = uint32_t;
using Dims = const int64_t*;

constexpr uint32_t final_response = 1;
constexpr uint32_t release_for_good = 1, release_to_queue = 2;
constexpr uint32_t decoupled_transactions = 2;
constexpr uint32_t cpu_instances = 1;
constexpr uint32_t config_format = 1;
constexpr int64_t latest_version = -1;

#define OF_SERVER(name) {"TRITONSERVER_" #name}
#define OF_BACKEND(name) {"TRITONBACKEND_" #name}

// Errors, messages, parameters and logs
inline const Returning<Error*, uint32_t, Text> error_new OF_SERVER(ErrorNew);
inline const Returning<uint32_t, Error*> error_code OF_SERVER(ErrorCode);
inline const Returning<Text, Error*> error_message OF_SERVER(ErrorMessage);
inline const Returning<void, Error*> error_delete OF_SERVER(ErrorDelete);
inline const Function<Message**, Text, size_t> message_new OF_SERVER(MessageNewFromSerializedJson);
inline const Function<Message*, Text*, size_t*> message_json OF_SERVER(MessageSerializeToJson);
inline const Function<Message*> message_delete OF_SERVER(MessageDelete);
inline const Returning<Parameter*, Text, ParameterType, const void*> parameter_new OF_SERVER(ParameterNew);
inline const Returning<Parameter*, Text, const void*, uint64_t> parameter_of_bytes OF_SERVER(ParameterBytesNew);
inline const Returning<void, Parameter*> parameter_delete OF_SERVER(ParameterDelete);
inline const Returning<bool, LogLevel> log_is_enabled OF_SERVER(LogIsEnabled);
inline const Function<LogLevel, Text, int, Text> log_message OF_SERVER(LogMessage);

// The backend, its models and their instances
inline const Function<uint32_t*, uint32_t*> api_version OF_BACKEND(ApiVersion);
inline const Function<Backend*, Message**> backend_config OF_BACKEND(BackendConfig);
inline const Function<Backend*, uint32_t*, Text*> backend_folder OF_BACKEND(BackendArtifacts);
inline const Function<Backend*, void**> backend_state OF_BACKEND(BackendState);
inline const Function<Backend*, void*> backend_set_state OF_BACKEND(BackendSetState);
inline const Function<void*, bool> load_in_parallel OF_BACKEND(BackendAttributeSetParallelModelInstanceLoading);
inline const Function<void*, uint32_t, uint64_t, const uint64_t*, uint64_t> prefer_instances
    OF_BACKEND(BackendAttributeAddPreferredInstanceGroup);
inline const Function<Model*, Text*> model_name OF_BACKEND(ModelName);
inline const Function<Model*, uint64_t*> model_version OF_BACKEND(ModelVersion);
inline const Function<Model*, uint32_t*, Text*> model_folder OF_BACKEND(ModelRepository);
inline const Function<Model*, uint32_t, Message**> model_config OF_BACKEND(ModelConfig);
inline const Function<Model*, bool*> model_may_complete_config OF_BACKEND(ModelAutoCompleteConfig);
inline const Function<Model*, uint32_t, Message*> model_set_config OF_BACKEND(ModelSetConfig);
inline const Function<Model*, Server**> model_server OF_BACKEND(ModelServer);
inline const Function<Model*, Backend**> model_backend OF_BACKEND(ModelBackend);
inline const Function<Model*, void**> model_state OF_BACKEND(ModelState);
inline const Function<Model*, void*> model_set_state OF_BACKEND(ModelSetState);
inline const Function<Instance*, Text*> instance_name OF_BACKEND(ModelInstanceName);
inline const Function<Instance*, Model**> instance_model OF_BACKEND(ModelInstanceModel);
inline const Function<Instance*, void**> instance_state OF_BACKEND(ModelInstanceState);
inline const Function<Instance*, void*> instance_set_state OF_BACKEND(ModelInstanceSetState);
// The last four of each are times: the execution starts, the model starts, the model ends, the execution ends.
inline const Function<Instance*, Request*, bool, uint64_t, uint64_t, uint64_t, uint64_t> report_request
    OF_BACKEND(ModelInstanceReportStatistics);
inline const Function<Instance*, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t> report_batch
    OF_BACKEND(ModelInstanceReportBatchStatistics);

// Requests that we are given
inline const Function<Request*, Text*> request_id OF_BACKEND(RequestId);
inline const Function<Request*, uint32_t*> request_sequence_flags OF_BACKEND(RequestFlags);
inline const Function<Request*, uint64_t*> request_sequence_number OF_BACKEND(RequestCorrelationId);
inline const Function<Request*, Text*> request_sequence_text OF_BACKEND(RequestCorrelationIdString);
inline const Function<Request*, uint32_t*> request_parameter_count OF_BACKEND(RequestParameterCount);
inline const Function<Request*, uint32_t, Text*, ParameterType*, const void**> request_parameter
    OF_BACKEND(RequestParameter);
inline const Function<Request*, uint32_t*> request_input_count OF_BACKEND(RequestInputCount);
inline const Function<Request*, uint32_t, Input**> request_input OF_BACKEND(RequestInputByIndex);
inline const Function<Request*, uint32_t*> request_output_count OF_BACKEND(RequestOutputCount);
inline const Function<Request*, uint32_t, Text*> request_output_name OF_BACKEND(RequestOutputName);
inline const Function<Request*, Trace**> request_trace OF_BACKEND(RequestTrace);
inline const Function<Request*, uint32_t> request_release OF_BACKEND(RequestRelease);
inline const Function<Input*, Text*, Datatype*, Dims*, uint32_t*, uint64_t*, uint32_t*> input_properties
    OF_BACKEND(InputProperties);
inline const Function<Input*, uint32_t, const void**, uint64_t*, Memory*, int64_t*> input_part OF_BACKEND(InputBuffer);
inline const Function<Trace*, Text*> trace_context OF_SERVER(InferenceTraceContext);
inline const Function<Trace*, Trace**> trace_new_child OF_SERVER(InferenceTraceSpawnChildTrace);

// Our responses to them
inline const Function<Factory**, Request*> factory_new OF_BACKEND(ResponseFactoryNew);
inline const Function<Factory*, bool*> factory_is_cancelled OF_BACKEND(ResponseFactoryIsCancelled);
inline const Function<Factory*, uint32_t> factory_send_flags OF_BACKEND(ResponseFactorySendFlags);
inline const Function<Factory*> factory_delete OF_BACKEND(ResponseFactoryDelete);
inline const Function<Response**, Factory*> response_new OF_BACKEND(ResponseNewFromFactory);
inline const Function<Response*, Text, Text> response_set_text OF_BACKEND(ResponseSetStringParameter);
inline const Function<Response*, Text, int64_t> response_set_integer OF_BACKEND(ResponseSetIntParameter);
inline const Function<Response*, Text, bool> response_set_boolean OF_BACKEND(ResponseSetBoolParameter);
inline const Function<Response*, Text, double> response_set_real OF_BACKEND(ResponseSetDoubleParameter);
inline const Function<Response*, Output**, Text, Datatype, Dims, uint32_t> output_new OF_BACKEND(ResponseOutput);
inline const Function<Output*, void**, uint64_t, Memory*, int64_t*> output_buffer OF_BACKEND(OutputBuffer);
inline const Function<Response*, uint32_t, Error*> response_send OF_BACKEND(ResponseSend);
inline const Function<Response*> response_delete OF_BACKEND(ResponseDelete);
inline const Function<State**, Request*, Text, Datatype, Dims, uint32_t> state_new OF_BACKEND(StateNew);
inline const Function<State*, void**, uint64_t, Memory*, int64_t*> state_buffer OF_BACKEND(StateBuffer);
inline const Function<State*> state_commit OF_BACKEND(StateUpdate);

// Requests that we make
using Allocate = Error*(Allocator*, Text, size_t, Memory, int64_t, void*, void**, void**, Memory*, int64_t*);
using Deallocate = Error*(Allocator*, void*, void*, size_t, Memory, int64_t);
using OnRelease = void(CallRequest*, uint32_t, void*);
using OnResponse = void(CallResponse*, uint32_t, void*);
inline const Function<Allocator**, Allocate*, Deallocate*, void*> allocator_new OF_SERVER(ResponseAllocatorNew);
inline const Function<CallRequest**, Server*, Text, int64_t> call_new OF_SERVER(InferenceRequestNew);
inline const Function<CallRequest*, Text> call_set_id OF_SERVER(InferenceRequestSetId);
inline const Function<CallRequest*, uint32_t> call_set_sequence_flags OF_SERVER(InferenceRequestSetFlags);
inline const Function<CallRequest*, uint64_t> call_set_sequence_number OF_SERVER(InferenceRequestSetCorrelationId);
inline const Function<CallRequest*, Text> call_set_sequence_text OF_SERVER(InferenceRequestSetCorrelationIdString);
inline const Function<CallRequest*, uint64_t> call_set_priority OF_SERVER(InferenceRequestSetPriorityUInt64);
inline const Function<CallRequest*, uint64_t> call_set_timeout OF_SERVER(InferenceRequestSetTimeoutMicroseconds);
inline const Function<CallRequest*, Text, Text> call_set_text OF_SERVER(InferenceRequestSetStringParameter);
inline const Function<CallRequest*, Text, int64_t> call_set_integer OF_SERVER(InferenceRequestSetIntParameter);
inline const Function<CallRequest*, Text, bool> call_set_boolean OF_SERVER(InferenceRequestSetBoolParameter);
inline const Function<CallRequest*, Text, double> call_set_real OF_SERVER(InferenceRequestSetDoubleParameter);
inline const Function<CallRequest*, Text, Datatype, Dims, uint64_t> call_add_input OF_SERVER(InferenceRequestAddInput);
inline const Function<CallRequest*, Text, const void*, size_t, Memory, int64_t> call_add_input_part
    OF_SERVER(InferenceRequestAppendInputData);
inline const Function<CallRequest*, Text> call_add_output OF_SERVER(InferenceRequestAddRequestedOutput);
inline const Function<CallRequest*, OnRelease*, void*> call_on_release OF_SERVER(InferenceRequestSetReleaseCallback);
inline const Function<CallRequest*, Allocator*, void*, OnResponse*, void*> call_on_response
    OF_SERVER(InferenceRequestSetResponseCallback);
inline const Function<Server*, CallRequest*, Trace*> call_start OF_SERVER(ServerInferAsync);
inline const Function<CallRequest*> call_cancel OF_SERVER(InferenceRequestCancel);
inline const Function<CallRequest*> call_delete OF_SERVER(InferenceRequestDelete);

// The responses that we get
inline const Function<CallResponse*> reply_throw_error OF_SERVER(InferenceResponseError);
inline const Function<CallResponse*, Text*, int64_t*> reply_model OF_SERVER(InferenceResponseModel);
inline const Function<CallResponse*, uint32_t*> reply_parameter_count OF_SERVER(InferenceResponseParameterCount);
inline const Function<CallResponse*, uint32_t, Text*, ParameterType*, const void**> reply_parameter
    OF_SERVER(InferenceResponseParameter);
inline const Function<CallResponse*, uint32_t*> reply_output_count OF_SERVER(InferenceResponseOutputCount);
inline const Function<CallResponse*, uint32_t, Text*, Datatype*, Dims*, uint64_t*, const void**, size_t*, Memory*,
                      int64_t*, void**>
    reply_output OF_SERVER(InferenceResponseOutput);
inline const Function<CallResponse*> reply_delete OF_SERVER(InferenceResponseDelete);

// The server
inline const Function<Server*, bool*> server_is_live OF_SERVER(ServerIsLive);
inline const Function<Server*, bool*> server_is_ready OF_SERVER(ServerIsReady);
inline const Function<Server*, Message**> server_metadata OF_SERVER(ServerMetadata);
inline const Function<Server*, uint32_t, Message**> server_index OF_SERVER(ServerModelIndex);
inline const Function<Server*, Text, int64_t, bool*> served_is_ready OF_SERVER(ServerModelIsReady);
inline const Function<Server*, Text, int64_t, Message**> served_metadata OF_SERVER(ServerModelMetadata);
inline const Function<Server*, Text, int64_t, Message**> served_statistics OF_SERVER(ServerModelStatistics);
inline const Function<Server*, Text, int64_t, uint32_t, Message**> served_config OF_SERVER(ServerModelConfig);
inline const Function<Server*, Text, int64_t, uint32_t*, void**> served_transactions
    OF_SERVER(ServerModelTransactionProperties);
inline const Function<Server*, Text, Parameter* const*, uint64_t> load OF_SERVER(ServerLoadModelWithParameters);
inline const Function<Server*, Text> unload OF_SERVER(ServerUnloadModel);
inline const Function<Server*, Text> unload_with_dependents OF_SERVER(ServerUnloadModelAndDependents);

// Custom metrics
inline const Function<MetricFamily**, uint32_t, Text, Text> family_new OF_SERVER(MetricFamilyNew);
inline const Function<MetricFamily*> family_delete OF_SERVER(MetricFamilyDelete);
inline const Function<Metric**, MetricFamily*, Parameter* const*, uint64_t> metric_new OF_SERVER(MetricNew);
inline const Function<Metric**, MetricFamily*, Parameter* const*, uint64_t, HistogramOptions*> histogram_new
    OF_SERVER(MetricNewWithArgs);
inline const Function<HistogramOptions**> histogram_options_new OF_SERVER(MetricArgsNew);
inline const Function<HistogramOptions*, const double*, uint64_t> histogram_set_buckets
    OF_SERVER(MetricArgsSetHistogram);
inline const Function<HistogramOptions*> histogram_options_delete OF_SERVER(MetricArgsDelete);
inline const Function<Metric*, double> metric_add OF_SERVER(MetricIncrement);
inline const Function<Metric*, double> metric_set OF_SERVER(MetricSet);
inline const Function<Metric*, double> metric_observe OF_SERVER(MetricObserve);
inline const Function<Metric*, double*> metric_value OF_SERVER(MetricValue);
inline const Function<Metric*> metric_delete OF_SERVER(MetricDelete);

#undef OF_SERVER
#undef OF_BACKEND

struct Releaser {
  void operator()(Request* request) const {
    attempt([&] { request_release(request, release_for_good); });
  }
};

using OwnedCallRequest = Owned<CallRequest, call_delete>;
using OwnedCallResponse = Owned<CallResponse, reply_delete>;
using OwnedError = Owned<Error, error_delete>;
using OwnedFactory = Owned<Factory, factory_delete>;
using OwnedHistogramOptions = Owned<HistogramOptions, histogram_options_delete>;
using OwnedMessage = Owned<Message, message_delete>;
using OwnedMetric = Owned<Metric, metric_delete>;
using OwnedMetricFamily = Owned<MetricFamily, family_delete>;
using OwnedParameter = Owned<Parameter, parameter_delete>;
using OwnedRequest = std::unique_ptr<Request, Releaser>;
using OwnedResponse = Owned<Response, response_delete>;

/** Calls a function that creates an object through its first argument. */
template <class Owner, class Callee, class... Arguments>
Owner create(const Callee& function, Arguments... arguments) {
  typename Owner::pointer object = nullptr;
  function(&object, arguments...);
  return Owner(object);
}

}  // namespace xinfer::triton
