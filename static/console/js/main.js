// What every page has. The words are in the templates, which translate them.

import "./dialogs.js";
import "./early.js";
import "./frame.js";
import "./live.js";
import "./rows.js";
import "./selection.js";
import "./times.js";
import "./uploads.js";
