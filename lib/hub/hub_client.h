#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "hub/http.h"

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

  /// From the variables that the Python tools read.
  static HubSettings from_environment();
};

/// The hub gave no answer, as opposed to a refusal.
class HubUnreachable : public InputError {
 public:
  using InputError::InputError;
};

/// It gave none for a cause that may pass: no connection, a server's error or a rate limit.
class PassingFault : public HubUnreachable {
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
  bool surely_absent =
      false;  ///< the hub said so itself; a bare 404 may be a mirror's or a proxy's passing fault
};

/// Talks to the hub about one repository: redirects, retries, resumption and the meaning of its errors.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repository);

  /// With `patient` unset, tries once.
  [[nodiscard]] Lookup look_up(const std::string& revision, const std::string& name,
                               bool patient = true) const;
  /// The names of all of a data set's files.
  [[nodiscard]] std::vector<std::string> list_files(const std::string& revision, bool patient) const;
  /// Completes the file at `partial`, keeping the bytes that it has, and checks its size and checksum.
  void download(const RemoteFile& remote, const std::string& name, const fs::path& partial) const;

 private:
  /// Returns whether the file is now as the hub describes it.
  [[nodiscard]] bool complete(const RemoteFile& remote, const std::string& name,
                              const fs::path& partial) const;
  [[nodiscard]] HttpResponse follow_redirects(HttpRequest request) const;
  /// Calls `attempt` until its reply is no passing fault.
  HttpResponse persist(const std::function<HttpResponse()>& attempt, bool patient) const;
  /// Sleeps before the next attempt, or throws if `failures` has used them up.
  void back_off(const HttpResponse& response, int failures, int attempts) const;
  [[noreturn]] void refuse(const HttpResponse& response, const std::string& revision) const;

  HubSettings settings_;
  std::string repository_;
};

bool is_commit_hash(std::string_view text);

}  // namespace prefopt
