#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/os/files.h"
#include "data/hub/http.h"

namespace prefopt {

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  fs::path cache;
  std::string token;
  bool offline = false;
  int64_t lookup_timeout_seconds = 10;
  int64_t download_timeout_seconds = 30;
  int attempts = 6;
  double first_retry_seconds = 1;  ///< doubled for each further attempt, up to eight times as long

  /// Reads the settings from the environment variables that huggingface_hub uses.
  static HubSettings from_environment();
};

/// The error for a hub that gave no usable answer, as opposed to a refusal.
class HubUnreachable : public InputError {
 public:
  using InputError::InputError;
};

/// The error for a transient failure: no connection, a server error or a rate limit.
class TransientError : public HubUnreachable {
 public:
  using HubUnreachable::HubUnreachable;
};

struct RemoteFile {
  std::string url;
  std::string commit;
  std::string etag;  ///< safe as a file name
  int64_t size = 0;
};

struct Lookup {
  std::optional<RemoteFile> file;
  bool surely_absent = false;  ///< the hub itself said so; a bare 404 may be a proxy's transient error
};

/// Talks to the hub about one repository: redirects, retries, resumption and the meaning of its errors.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repository);

  /// Asks the hub for a file's metadata. Retries only if `may_retry` is set.
  [[nodiscard]] Lookup look_up(const std::string& revision, const std::string& name,
                               bool may_retry = true) const;
  /// The names of all of a data set's files.
  [[nodiscard]] std::vector<std::string> list_files(const std::string& revision, bool may_retry) const;
  /// Completes the file at `partial`, keeping the bytes that it has, and checks its size and checksum.
  void download(const RemoteFile& remote, const std::string& name, const fs::path& partial) const;

 private:
  /// Downloads the rest of `partial`. Returns whether the file now matches `remote`.
  [[nodiscard]] bool complete(const RemoteFile& remote, const std::string& name,
                              const fs::path& partial) const;
  [[nodiscard]] HttpResponse follow_redirects(HttpRequest request) const;
  /// Retries `attempt` while it fails with a transient error.
  HttpResponse with_retries(const std::function<HttpResponse()>& attempt, bool may_retry) const;
  /// Sleeps before the next attempt, or throws if `failures` has reached `attempts`.
  void back_off(const HttpResponse& response, int failures, int attempts) const;
  [[noreturn]] void refuse(const HttpResponse& response, const std::string& revision) const;

  HubSettings settings_;
  std::string repository_;
};

bool is_commit_hash(std::string_view text);

}  // namespace prefopt
