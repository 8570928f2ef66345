#include "net/dial.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "net/http.h"

#define RECEIVE_BYTES (256 * KIB)
#define SEND_BYTES (256 * KIB)

/* Middleboxes forget idle connections, some without a word. Dialling again is cheaper than finding
 * that out. */
#define REUSE_WITHIN_S 7L
/* But a swarm would then shake hands between all its peers in every round. Keep-alives hold these
 * open, for a little less than a server allows. */
#define PEER_REUSE_WITHIN_S 25L
#define KEEPALIVE_S 5L

/* With libcurl's minute, a coordinator that moves would take its sites for dead before they had
 * looked its name up again. */
#define LOOKUP_KEPT_S 1L

const char *dial_variable(const char *name)
{
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

/* The path built into libcurl is the build machine's, which is wrong in a wheel. */
const char *dial_system_bundle(void)
{
    static const char *const places[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora, RHEL */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* Older RHEL, Amazon Linux */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",                                 /* Alpine */
    };
    const char *bundle = dial_variable("SSL_CERT_FILE");
    for (size_t i = 0; bundle == NULL && i < COUNT_OF(places); i++) {
        bundle = access(places[i], R_OK) == 0 ? places[i] : NULL;
    }
    return bundle;
}

/* A connection that was made without a pin is never used again. */
bool dial_pin(CURL *easy, const uint8_t *key)
{
    char pin[KEY_PIN_SIZE];
    struct error ignored;
    return (key == NULL || key_pin(key, pin, &ignored) == STATUS_OK) &&
           DIAL_SET(easy, CURLOPT_PINNEDPUBLICKEY, key != NULL ? pin : NULL) &&
           DIAL_SET(easy, CURLOPT_FORBID_REUSE, (long)(key == NULL));
}

static enum status trust_set(CURL *easy, const struct destination *to, struct error *err)
{
    const char *ca = to->is_peer ? NULL : invite_terms(to->invite)->ca;
    const char *bundle = dial_system_bundle();
    const char *folder = dial_variable("SSL_CERT_DIR");
    /* The proxy's bundle is read only if the proxy itself speaks TLS. */
    bool set = DIAL_SET(easy, CURLOPT_CAINFO, NULL) && DIAL_SET(easy, CURLOPT_CAPATH, NULL) &&
               (bundle == NULL || DIAL_SET(easy, CURLOPT_PROXY_CAINFO, bundle));
    if (ca == NULL) {
        /* Our server's choice. A system may prefer a costlier group, in vain. */
        (void)DIAL_SET(easy, CURLOPT_SSL_EC_CURVES, "X25519:P-256");
        set = set && dial_pin(easy, invite_run_key(to->invite)) &&
              DIAL_SET(easy, CURLOPT_SSL_VERIFYPEER, 0L) &&
              DIAL_SET(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    } else if (strcmp(ca, "system") != 0) {
        struct curl_blob pem = {(void *)ca, strlen(ca), CURL_BLOB_NOCOPY};
        set = set && DIAL_SET(easy, CURLOPT_CAINFO_BLOB, &pem);
    } else if (bundle != NULL || folder != NULL) {
        set =
            set && DIAL_SET(easy, CURLOPT_CAINFO, bundle) && DIAL_SET(easy, CURLOPT_CAPATH, folder);
    } else {
        return FAIL(err, STATUS_INVALID,
                    "the invite trusts the system's certificates, and none were found; install "
                    "ca-certificates or set SSL_CERT_FILE");
    }
    return set ? STATUS_OK
               : FAIL(err, STATUS_FAILED,
                      "libcurl cannot check certificates as Roundel needs; check the free memory, "
                      "and use a libcurl that is built with OpenSSL");
}

enum status dial_configure(CURL *easy, const struct destination *to, bool bulk, struct error *err)
{
    /* QUICK_EXIT lets a cancelled call leave a name lookup behind instead of waiting for it. */
    bool set =
        DIAL_SET(easy, CURLOPT_NOSIGNAL, 1L) && DIAL_SET(easy, CURLOPT_QUICK_EXIT, 1L) &&
        DIAL_SET(easy, CURLOPT_PROTOCOLS_STR, "https") &&
        DIAL_SET(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
        DIAL_SET(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) &&
        DIAL_SET(easy, CURLOPT_USERAGENT, "roundel/" ROUNDEL_VERSION) &&
        DIAL_SET(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L) &&
        DIAL_SET(easy, CURLOPT_MAXAGE_CONN, to->is_peer ? PEER_REUSE_WITHIN_S : REUSE_WITHIN_S) &&
        DIAL_SET(easy, CURLOPT_DNS_CACHE_TIMEOUT, LOOKUP_KEPT_S) &&
        DIAL_SET(easy, CURLOPT_TCP_KEEPALIVE, 1L) &&
        DIAL_SET(easy, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_S) &&
        DIAL_SET(easy, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_S);
    if (set && bulk) {
        set = DIAL_SET(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES) &&
              DIAL_SET(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)SEND_BYTES);
    }
    if (!set) {
        return FAIL(err, STATUS_FAILED,
                    "cannot set up libcurl; check the free memory, and use version 7.87 or newer");
    }
    /* Only a preference, which not every TLS library takes. */
    (void)DIAL_SET(easy, CURLOPT_TLS13_CIPHERS,
                   "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    return trust_set(easy, to, err);
}

const char *dial_proxy_hint(void)
{
    if (dial_variable("https_proxy") != NULL || dial_variable("HTTPS_PROXY") != NULL) {
        return ", and the proxy in https_proxy (no_proxy lists the hosts to dial directly)";
    }
    if (dial_variable("all_proxy") != NULL || dial_variable("ALL_PROXY") != NULL) {
        return ", and the proxy in all_proxy (no_proxy lists the hosts to dial directly)";
    }
    return "";
}

static enum status explain_proxy(long code, const char *address, struct error *err)
{
    /* Tinyproxy, for one, answers a wrong password as a server would. */
    if (code == HTTP_PROXY_LOGIN || code == HTTP_NO_SESSION) {
        return FAIL(err, STATUS_UNREACHABLE,
                    "cannot reach %s: the proxy refused the login (HTTP %ld); check the user and "
                    "password in https_proxy",
                    address, code);
    }
    return FAIL(
        err, STATUS_UNREACHABLE,
        "cannot reach %s: the proxy refused to connect (HTTP %ld); check that the run is up "
        "and that the proxy allows this host and port, or list the host in no_proxy",
        address, code);
}

enum { ADVICE_SIZE = 64 };

static const char *advise(char out[ADVICE_SIZE], const char *before, const struct destination *to,
                          const char *after)
{
    text_append(out, ADVICE_SIZE, "check that %sthe %s%s", before, to->noun, after);
    return out;
}

/* libcurl's own detail may quote the proxy's address with its password, so it is passed on only
 * where it is about a certificate. */
enum status dial_explain(CURL *easy, CURLcode result, const char *detail,
                         const struct destination *to, enum fault *out_fault, struct error *err)
{
    const char *address = to->address;
    const char *cause = curl_easy_strerror(result);
    const char *remedy = "check the address and the network";
    char reason[128];
    char advice[ADVICE_SIZE] = "";
    long proxy_code = 0;
    long number = 0;
    (void)curl_easy_getinfo(easy, CURLINFO_HTTP_CONNECTCODE, &proxy_code);
    (void)curl_easy_getinfo(easy, CURLINFO_OS_ERRNO, &number);
    *out_fault = FAULT_DIAL;
    if (proxy_code >= 300) {
        return explain_proxy(proxy_code, address, err);
    }
    switch (result) {
    case CURLE_OUT_OF_MEMORY:
        return FAIL_MEMORY(err);
    case CURLE_SSL_PINNEDPUBKEYNOTMATCH:
        *out_fault = FAULT_UNTRUSTED;
        if (to->is_peer) {
            return FAIL(err, STATUS_UNREACHABLE,
                        "%s is no %s of this run, since it shows another key than it claims; "
                        "check the address, and that no proxy ends TLS there",
                        address, to->noun);
        }
        return FAIL(
            err, STATUS_UNREACHABLE,
            "%s is not the run that this invite is for, since it shows another key; check that it "
            "serves the run folder that made the invite, or ask for a new invite, made with --ca "
            "if a proxy ends TLS there",
            address);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        *out_fault = FAULT_UNTRUSTED;
        return FAIL(err, STATUS_UNREACHABLE,
                    "cannot trust %s: %s; check its certificate, this machine's clock and the "
                    "invite's --ca",
                    address, detail[0] != '\0' ? detail : cause);
    case CURLE_COULDNT_RESOLVE_HOST:
        cause = "the host name is unknown";
        break;
    case CURLE_COULDNT_RESOLVE_PROXY:
        cause = "the proxy's address is unknown or malformed";
        break;
    case CURLE_COULDNT_CONNECT:
        cause = number != 0 ? strerror_r((int)number, reason, sizeof reason) : "no connection";
        remedy = to->is_peer ? advise(advice, "", to, " is running, and listens there")
                             : "check that the run is being served there";
        break;
    case CURLE_SSL_CONNECT_ERROR:
        cause = "the TLS handshake failed";
        remedy = to->is_peer
                     ? advise(advice, "the address leads to ", to, "")
                     : "check that the address leads to the run, or with --plain to its proxy";
        break;
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_FAIL_REWIND:
        *out_fault = FAULT_CUT;
        cause = "the connection was cut";
        remedy = to->is_peer ? advise(advice, "", to, " is still running")
                             : "check that the run is still being served";
        break;
    default:
        break;
    }
    return FAIL(err, STATUS_UNREACHABLE, "cannot reach %s: %s; %s%s", address, cause, remedy,
                dial_proxy_hint());
}
