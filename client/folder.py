"""What lies where in a site's folder."""

INVITATION_FILE = "invitation.json"
REQUEST_FILE = "request.json"
NODE_KEY_FILE = "keys/node.key"
MASKING_KEY_FILE = "keys/masking.key"
STUDY_FILE = "study.toml"
UNET_FILE = "unet.pth"
APPROVAL_FILE = "approval.json"
JOURNAL_FILE = "journal.json"
ERROR_LOG = "errors.log"
COHORT_FOLDER = "cohort"
# The pages lie outside the cache, since refusals quote paths.
REVIEW_FOLDER = "review"
