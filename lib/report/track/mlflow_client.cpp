#include "report/track/mlflow_client.h"

#include "base/os/machine.h"
#include "base/text/unicode.h"
#include "data/hub/http.h"
#include "report/run_files.h"

namespace prefopt {
namespace {

Json object_or_null(const std::string& body) {
  try {
    Json parsed = parse_json(body);
    return parsed.is_object() ? parsed : Json();
  } catch (const InputError&) {
    return nullptr;
  }
}

std::string id_in(const Json& reply, const char* pointer) {
  const Json::json_pointer place(pointer);
  if (!reply.contains(place) || !reply[place].is_string()) throw RunError("its reply is not one of MLflow's");
  return reply[place];
}

}  // namespace

MlflowClient::MlflowClient(std::string url, std::function<bool()> is_abandoned)
    : url_(std::move(url)),
      is_abandoned_(std::move(is_abandoned)),
      token_(trim(environment("MLFLOW_TRACKING_TOKEN").value_or(""))),
      user_(environment("MLFLOW_TRACKING_USERNAME").value_or("")),
      password_(environment("MLFLOW_TRACKING_PASSWORD").value_or("")) {
  while (url_.ends_with('/')) url_.pop_back();
  if (!user_.empty()) token_.clear();  // as in MLflow's own client
}

Json MlflowClient::call(const std::string& method, const Json& body, std::string_view expected_error) const {
  constexpr int64_t kTimeoutSeconds = 30;
  constexpr size_t kLongestReply = size_t{1} << 20;
  if (is_abandoned_()) throw RunError("it is too slow");
  std::string text;
  const auto receive = [&](const HttpResponse& /*response*/, std::string_view piece) {
    if (text.append(piece).size() > kLongestReply) throw RunError("its reply is too long to be MLflow's");
  };
  const HttpResponse response = send({.url = fmt::format("{}/api/2.0/mlflow/{}", url_, method),
                                      .bearer_token = token_,
                                      .silence_seconds = kTimeoutSeconds,
                                      .receive = receive,
                                      .json = body.is_null() ? "" : dump_json(body),
                                      .is_abandoned = is_abandoned_,
                                      .user = user_,
                                      .password = password_});
  if (!response.failure.empty()) throw RunError("{}", is_abandoned_() ? "it is too slow" : response.failure);
  if (response.status == 200) {
    Json reply = object_or_null(text);
    if (reply.is_null()) throw RunError("its reply is not one of MLflow's");
    return reply;
  }
  const Json error = object_or_null(response.error_body);
  if (!expected_error.empty() && member(error, "error_code") == expected_error) return nullptr;
  if (response.status == 403 && response.error_body.find("Invalid Host header") != std::string::npos)
    throw RunError("it does not accept this host name; start the server with --allowed-hosts and that name");
  if (response.status == 401 || response.status == 403) {
    throw RunError(
        "status {}; set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD",
        response.status);
  }
  const Json& message = member(error, "message");
  // The server has lost the run, or refuses one that a user deleted.
  const bool may_be_gone = body.contains("run_id") && (response.status == 400 || response.status == 404);
  throw RunError(
      "status {}{:.300}{}", response.status, message.is_string() ? ": " + message.get<std::string>() : "",
      may_be_gone ? fmt::format("; if the tracked run is gone, first remove {} from the run's folder",
                                run_files::kTracker)
                  : "");
}

std::string MlflowClient::experiment_id(const std::string& name) const {
  const std::string look_up = "experiments/get-by-name?experiment_name=" + url_escape(name);
  Json found = call(look_up, nullptr, "RESOURCE_DOES_NOT_EXIST");
  if (found.is_null()) {
    // Another run of a sweep may create the experiment first.
    call("experiments/create", {{"name", name}}, "RESOURCE_ALREADY_EXISTS");
    found = call(look_up, nullptr);
  }
  return id_in(found, "/experiment/experiment_id");
}

std::string MlflowClient::create_run(const std::string& experiment, const std::string& name,
                                     int64_t time) const {
  const Json source{{"key", "mlflow.source.name"}, {"value", "prefopt " PREFOPT_VERSION}};
  const Json run{{"experiment_id", experiment_id(experiment)},
                 {"run_name", name},
                 {"start_time", time},
                 {"tags", Json::array({source})}};
  return id_in(call("runs/create", run), "/run/info/run_id");
}

void MlflowClient::log_batch(const std::string& run, const char* kind, const Json& entries) const {
  call("runs/log-batch", {{"run_id", run}, {kind, entries}});
}

void MlflowClient::set_status(const std::string& run, RunStatus status, int64_t time) const {
  Json update{{"run_id", run}, {"status", format_as(status)}};
  if (status != RunStatus::running) update["end_time"] = time;
  call("runs/update", update);
}

}  // namespace prefopt
