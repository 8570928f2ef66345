/* What a run folder holds. docs/run-folder.md describes each entry. */
#ifndef ROUNDEL_STORE_NAMES_H
#define ROUNDEL_STORE_NAMES_H

/* Raise it whenever an older Roundel could misread the folder, and see schema.c. */
#define RUN_FORMAT 1

#define RUN_MARKER "roundel-run"
#define RUN_MARKER_NEW "roundel-run.new"         /* While the folder is being made. */
#define RUN_MARKER_REMOVED "roundel-run.removed" /* While it is being removed. */
#define RUN_KEY "key.pem"
#define RUN_JOB "job.json"
#define RUN_LOCK "lock"
#define RUN_DATABASE "run.db"
#define RUN_TRACK_DATABASE "track.db"
#define RUN_METRICS_DATABASE "metrics.db"
#define RUN_ARTIFACTS "artifacts"
#define RUN_BLOBS "blobs"
#define RUN_SNAPSHOTS "snapshots"
#define RUN_SPOOL "spool"
#define RUN_INVITES "invites"
#define RUN_LIVE "live.json"
#define RUN_TIMELINE "timeline"
#define RUN_OLD_TIMELINE "timeline.old"
#define RUN_TRAFFIC "traffic"
#define RUN_STOP_PREFIX "stop-"
#define RUN_YIELD_PREFIX "yield-"
#define RUN_MODEL "model.safetensors"
#define RUN_BEST "best.safetensors"
#define RUN_SITES "sites"
#define RUN_SIMULATION "simulation"
#define RUN_PEER "peer.json"
#define RUN_RELAY "relay.json"
#define RUN_VOTES "votes.json"
#define RUN_RELEASED "released"
#define RUN_OWN_SITE "site" /* A peer's or relay's site folder. */

/* A tracked run has no job. Its marker has a wording and a format of its own. */
#define TRACKED_FORMAT 1
#define RUN_LABEL "run.json"
#define RUN_RECORD "record.json"
#define RUN_DIFF "uncommitted.diff"
#define SITE_TRACKED "tracked" /* In a site's folder, the tracked run with what it has logged. */

#endif
