# The skald command, with the bookstore built in.
FROM node:22-bookworm-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY src src
RUN npm run build
RUN npm prune --omit=dev --ignore-scripts

FROM node:22-bookworm-slim
ENV NODE_ENV=production
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY template template
COPY protocol protocol
COPY src/operator/console/assets src/operator/console/assets
# A volume that is mounted here takes the folder's owner.
RUN install -d -o node /data
USER node
ENTRYPOINT ["node", "dist/cli/main.js"]
