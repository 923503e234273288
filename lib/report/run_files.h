#pragma once

#include "config/options/config_file.h"

namespace prefopt {

/// The names of the files and folders in a run's folder.
namespace run_files {

inline constexpr const char* kConfig = "config.yaml";
inline constexpr const char* kSummary = "summary.json";
inline constexpr const char* kMetrics = "metrics.jsonl";
inline constexpr const char* kTensorBoard = "tensorboard";
inline constexpr const char* kReport = "report.html";
inline constexpr const char* kModel = "model";
inline constexpr const char* kAdapter = "adapter";
inline constexpr const char* kCheckpoints = "checkpoints";
inline constexpr const char* kBest = "best";
inline constexpr const char* kNextBest = "best.next";  ///< the model that is about to replace kBest
inline constexpr const char* kRounds = "rounds";
inline constexpr const char* kRollouts = "rollouts.jsonl";
inline constexpr const char* kConversations = "conversations.keys";  ///< keys of the trained conversations
inline constexpr const char* kBasePath = "base-model.path";  ///< the local path of an adapter's base model
inline constexpr const char* kReplaced = "replaced-run";  ///< the overwritten run, until the new one is whole
inline constexpr const char* kBestRecord = "best.json";   ///< within kBest
inline constexpr const char* kTracker = ".mlflow.json";
inline constexpr const char* kTrial = ".sweep.json";  ///< what a sweep knows of the run

/// The version of the summary, and of the metrics beside it.
inline constexpr int kFormat = 1;

}  // namespace run_files

inline bool is_run_folder(const fs::path& folder) { return is_resolved_config(folder / run_files::kConfig); }

}  // namespace prefopt
