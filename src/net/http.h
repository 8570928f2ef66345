/* The names that both ends of the HTTPS transport use. See docs/transport.md. */
#ifndef ROUNDEL_NET_HTTP_H
#define ROUNDEL_NET_HTTP_H

#define PROTOCOL_VERSION "1"

#define PATH_HEALTH "/healthz"
#define PATH_ROOT "/v" PROTOCOL_VERSION "/"
#define PATH_KEY PATH_ROOT "key"
#define PATH_KNOCK PATH_ROOT "knock"
#define PATH_CHALLENGE PATH_ROOT "challenge"
#define PATH_JOIN PATH_ROOT "join"
#define PATH_MESSAGE PATH_ROOT "message"
#define PATH_BLOB PATH_ROOT "blob/"

#define HEADER_PROOF "Roundel-Proof"
#define HEADER_VERDICT "Roundel-Verdict"
/* On every answer without a verdict, to tell it from a proxy's own. */
#define HEADER_PROTOCOL "Roundel-Protocol"

enum http_code {
    HTTP_OK = 200,
    HTTP_NO_SESSION = 401,
    HTTP_NOT_INVITED = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_PROXY_LOGIN = 407,
    HTTP_REPLAYED = 409,
    HTTP_TOO_LARGE = 413,
    HTTP_UNAVAILABLE = 503,
};

#endif
