#include "data/hub/hub_client.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <regex>
#include <set>
#include <thread>

#include "base/console/progress.h"
#include "base/json/json.h"
#include "base/os/machine.h"
#include "base/os/text_file.h"
#include "base/text/unicode.h"
#include "data/hub/etag.h"

namespace prefopt {
namespace {

constexpr int kMaxRedirects = 10;
/// The longest wait for one reply or one retry, whatever the settings or the server say.
constexpr int64_t kLongestWaitSeconds = 300;

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && value >= 0 ? std::optional(value) : std::nullopt;
}

int64_t timeout_from(const char* variable, int64_t fallback) {
  return std::clamp<int64_t>(parse_count(environment(variable).value_or("")).value_or(fallback), 1,
                             kLongestWaitSeconds);
}

bool is_transient(const HttpResponse& response) {
  const int64_t status = response.status;
  return !response.failure.empty() || status == 408 || status == 429 || status == 500 ||
         (status >= 502 && status <= 504);
}

/// The seconds that the server asks a client to wait. A `RateLimit` header reads `"api";r=0;t=55`, with the
/// requests that remain and the seconds until there are more.
std::optional<int64_t> asked_seconds(const HttpResponse& response) {
  static const std::regex used_up(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9}))");
  const std::string limit = response.header("ratelimit").substr(0, 256);
  if (std::smatch match; response.status == 429 && std::regex_search(limit, match, used_up))
    return std::stoll(match.str(1)) + 1;  // The server rounds the seconds down.
  return parse_count(response.header("retry-after"));
}

/// A status as text, such as "HTTP 403", with the hub's error message if there is one.
std::string describe_status(const HttpResponse& response) {
  const std::string words = response.header("x-error-message");
  return fmt::format("HTTP {}{}{:.400}", response.status, words.empty() ? "" : ": ", printable(words));
}

std::optional<std::string> either_variable(const char* name, const char* older_name) {
  const auto value = environment(name);
  return value ? value : environment(older_name);
}

bool is_switched_on(const std::optional<std::string>& value) {
  const std::string word = to_lower(value.value_or(""));
  return word == "1" || word == "true" || word == "yes" || word == "on";
}

std::string etag_of(const HttpResponse& response) {
  std::string etag = response.header("x-linked-etag");
  if (etag.empty()) etag = response.header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const bool safe = etag.size() <= 128 && std::ranges::all_of(etag, [](unsigned char c) {
                      return std::isalnum(c) != 0 || c == '-' || c == '_';
                    });
  return safe ? etag : "";
}

std::optional<std::vector<std::string>> files_in_page(const std::string& body) {
  try {
    const auto page = parse_json<LargeJson>(body);
    if (!page.is_array()) return std::nullopt;
    std::vector<std::string> names;
    for (const LargeJson& entry : page) {
      if (member(entry, "type") == "file") names.push_back(member_or<std::string>(entry, "path", ""));
    }
    return names;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// The next page's URL in a `Link` header: `<url>; rel="next"`, possibly among other links.
std::string next_page(const std::string& links) {
  const size_t relation = links.find("rel=\"next\"");
  const size_t open = relation == std::string::npos ? relation : links.rfind('<', relation);
  return open == std::string::npos ? "" : links.substr(open + 1, links.find('>', open) - open - 1);
}

}  // namespace

bool is_commit_hash(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  settings.endpoint = environment("HF_ENDPOINT").value_or(settings.endpoint);
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  const std::string home =
      environment("HF_HOME").value_or(environment("XDG_CACHE_HOME").value_or("~/.cache") + "/huggingface");
  settings.cache =
      expand_home(either_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE").value_or(home + "/hub"));
  const fs::path token_file = expand_home(environment("HF_TOKEN_PATH").value_or(home + "/token"));
  std::error_code unreadable;
  if (const auto token = either_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")) {
    settings.token = trim(*token);
  } else if (fs::is_regular_file(token_file, unreadable)) {
    settings.token = trim(read_text(token_file, size_t{1} << 20));
  }
  if (is_switched_on(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) settings.token.clear();
  settings.offline = is_switched_on(either_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
  settings.lookup_timeout_seconds = timeout_from("HF_HUB_ETAG_TIMEOUT", settings.lookup_timeout_seconds);
  settings.download_timeout_seconds =
      timeout_from("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout_seconds);
  return settings;
}

HubClient::HubClient(HubSettings settings, std::string repository)
    : settings_(std::move(settings)), repository_(std::move(repository)) {}

HttpResponse HubClient::follow_redirects(HttpRequest request) const {
  const Waiting waiting("waiting for " + settings_.endpoint);
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    request.bearer_token = same_origin(request.url, settings_.endpoint) ? settings_.token : "";
    HttpResponse response = send(request);
    // A token that has expired can draw a 401 for a public repository too.
    if (response.status == 401 && !request.bearer_token.empty()) {
      request.bearer_token.clear();
      if (HttpResponse anonymous = send(request); anonymous.status != 401) response = std::move(anonymous);
    }
    // A large file's redirect has its metadata. The storage behind it knows neither commit nor checksum.
    const bool described = !request.receive && !response.header("x-linked-size").empty();
    if (response.location.empty() || described) return response;
    request.url = response.location;
  }
  throw HubUnreachable("{} redirects in a circle; check HF_ENDPOINT and any proxy", settings_.endpoint);
}

void HubClient::back_off(const HttpResponse& response, int failures, int attempts) const {
  const std::string cause = response.failure.empty() ? describe_status(response) : response.failure;
  if (failures >= attempts) {
    throw TransientError("cannot get {} from {} ({}); {}, or name a local folder", repository_,
                         settings_.endpoint, cause,
                         response.status == 429 ? "try again later, set HF_TOKEN for a higher rate limit"
                                                : "check the network and HF_ENDPOINT");
  }
  double seconds = std::ldexp(settings_.first_retry_seconds, std::clamp(failures - 1, 0, 3));
  if (const auto asked = asked_seconds(response))
    seconds = static_cast<double>(std::min(*asked, kLongestWaitSeconds));
  notice(fmt::format("{}: {}; trying again in {:.3g} s", settings_.endpoint, cause, seconds));
  const Waiting waiting("waiting to ask " + settings_.endpoint + " again");
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

void HubClient::refuse(const HttpResponse& response, const std::string& revision) const {
  const std::string code = response.header("x-error-code");
  const std::string status = describe_status(response);
  if (code == "RevisionNotFound") {
    throw InputError("{} has no revision \"{}\"; check the revision", repository_, revision);
  }
  if (code == "GatedRepo") {
    throw InputError("{0} is gated ({2}); accept its terms at {1}/{0} and set HF_TOKEN", repository_,
                     settings_.endpoint, status);
  }
  if (code == "RepoNotFound" || response.status == 401) {
    throw InputError(
        "{} is not a folder here, and {} does not serve it ({}); check the name, and {} HF_TOKEN if it is "
        "private{}",
        repository_, settings_.endpoint, status, settings_.token.empty() ? "set" : "your",
        settings_.token.empty() ? "" : "; `hf auth login` renews a token that has expired");
  }
  throw HubUnreachable("{} answered {} for {}; check the name, {}HF_ENDPOINT and any proxy",
                       settings_.endpoint, status, repository_,
                       response.status == 403 ? "the permissions of HF_TOKEN, " : "");
}

HttpResponse HubClient::with_retries(const std::function<HttpResponse()>& attempt, bool may_retry) const {
  HttpResponse response = attempt();
  for (int failures = 1; is_transient(response); ++failures) {
    back_off(response, failures, may_retry ? settings_.attempts : 1);
    response = attempt();
  }
  return response;
}

std::vector<std::string> HubClient::list_files(const std::string& revision, bool may_retry) const {
  constexpr size_t kMaxPageBytes = size_t{64} << 20;
  constexpr size_t kMaxPages = 1000;
  const auto not_a_hub = [&](std::string_view why) {
    return HubUnreachable("{} does not list {} as a hub does ({}); check HF_ENDPOINT and any proxy",
                          settings_.endpoint, repository_, why);
  };
  std::vector<std::string> names;
  std::set<std::string> visited;
  for (std::string url = fmt::format("{}/api/{}/tree/{}?recursive=true", settings_.endpoint, repository_,
                                     url_escape(revision));
       !url.empty();) {
    if (!visited.insert(url).second || visited.size() > kMaxPages) throw not_a_hub("its pages never end");
    std::string body;
    const auto receive = [&](const HttpResponse&, std::string_view bytes) {
      if (body.append(bytes).size() > kMaxPageBytes) throw not_a_hub("a page is too large");
    };
    const HttpResponse response = with_retries(
        [&] {
          body.clear();
          return follow_redirects({url, "", 0, settings_.download_timeout_seconds, receive});
        },
        may_retry);
    if (response.status >= 400) refuse(response, revision);
    const auto page = files_in_page(body);
    if (!page) throw not_a_hub("a page is not a list of files");
    names.insert(names.end(), page->begin(), page->end());
    url = next_page(response.header("link"));
  }
  return names;
}

Lookup HubClient::look_up(const std::string& revision, const std::string& name, bool may_retry) const {
  HttpRequest request;
  request.url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, url_escape(revision),
                            replace_all(url_escape(name), "%2F", "/"));
  request.silence_seconds = settings_.lookup_timeout_seconds;
  const HttpResponse response = with_retries([&] { return follow_redirects(request); }, may_retry);
  const std::string code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound"))
    return {std::nullopt, !code.empty()};
  if (response.status >= 400) refuse(response, revision);

  auto size = parse_count(response.header("x-linked-size"));
  if (!size) size = parse_count(response.header("content-length"));
  RemoteFile remote{request.url, response.header("x-repo-commit"), etag_of(response), size.value_or(0)};
  if (!size || remote.etag.empty() || !is_commit_hash(remote.commit)) {
    throw HubUnreachable(
        "{} does not answer as a model hub does (no commit, etag or size for {}); check HF_ENDPOINT and any "
        "proxy",
        settings_.endpoint, name);
  }
  return {remote};
}

void HubClient::download(const RemoteFile& remote, const std::string& name, const fs::path& partial) const {
  // The damage may be in the resumed bytes, so the second try starts from scratch.
  for (int tries = 0; tries < 2; ++tries) {
    if (complete(remote, name, partial)) return;
    fs::remove(partial);
  }
  throw InputError("{} of {} arrived damaged (its size or checksum is wrong) and was discarded; run again",
                   name, repository_);
}

bool HubClient::complete(const RemoteFile& remote, const std::string& name, const fs::path& partial) const {
  File file(partial, File::Mode::append);
  if (file.size() > remote.size) file.clear();
  int64_t have = file.size();
  if (remote.size >= 10'000'000) {
    notice(fmt::format("{} {} of {} ({})", have > 0 ? "resuming" : "downloading", name, repository_,
                       format_bytes(remote.size)));
  }
  Progress progress(name, remote.size, Progress::Unit::bytes, have);
  int64_t most = have;
  for (int failures = 0; have < remote.size;) {
    bool first_piece = true;
    const auto receive = [&](const HttpResponse& response, std::string_view bytes) {
      if (std::exchange(first_piece, false) && response.status != 206) {  // The server ignored the range.
        file.clear();
        have = 0;
      }
      have += std::ssize(bytes);
      if (have > remote.size) {
        file.clear();
        throw InputError("{} sent more of {} than its {} bytes; run again", settings_.endpoint, name,
                         remote.size);
      }
      file.write(bytes);
      progress.advance_to(have);
    };
    HttpResponse response =
        follow_redirects({remote.url, "", have, settings_.download_timeout_seconds, receive});
    if (have == remote.size) break;
    if (response.status >= 400 && !is_transient(response)) refuse(response, remote.commit);
    if (!is_transient(response)) response.failure = "the reply ended early";
    failures = have > most ? 0 : failures + 1;  // An attempt that made progress resets the count.
    most = std::max(most, have);
    back_off(response, failures, settings_.attempts);
  }
  file.sync();
  const Waiting waiting("checking " + name);
  return file.is_at_its_path() && file.size() == remote.size && matches_etag(partial, remote.etag);
}

}  // namespace prefopt
